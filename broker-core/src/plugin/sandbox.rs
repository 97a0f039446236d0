//! What a host provides so that the broker can call a plugin.

use alloc::{boxed::Box, string::String, vec::Vec};

/// A function that every plugin exports. Each takes one `i32` and returns one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// Tells which version of the ABI the plugin speaks.
    Version,
    /// Makes room for input.
    Reserve,
    /// Takes the settings.
    Configure,
    /// Judges a message.
    Check,
}

impl Export {
    /// Every export, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Version, Self::Reserve, Self::Configure, Self::Check];

    /// Its name in the module.
    pub fn name(self) -> &'static str {
        match self {
            Self::Version => "mantou_version",
            Self::Reserve => "mantou_reserve",
            Self::Configure => "mantou_configure",
            Self::Check => "mantou_check",
        }
    }
}

/// A compiled WebAssembly module. Errors are phrases about the plugin, such as "it has no export `memory`".
pub trait Module: Send + Sync {
    /// Makes a fresh instance that has no imports.
    fn instantiate(&self) -> Result<Box<dyn Instance>, String>;

    /// A monotonic clock fine enough to time one call.
    fn clock_ns(&self) -> u64;
}

/// An instance of a [`Module`]. The broker drops it after its first failure.
pub trait Instance {
    /// Calls an export, within the host's limits on time and memory.
    fn call(&mut self, export: Export, argument: u32) -> Result<u32, String>;

    /// Copies `parts`, end to end, into its memory. `None` if they do not fit there.
    fn write(&mut self, address: u32, parts: &[&[u8]]) -> Option<()>;

    /// Copies bytes out of its memory. `None` if they are not all within it.
    fn read(&self, address: u32, length: u32) -> Option<Vec<u8>>;
}
