//! Mantou's core as a WebAssembly module, with its stores.
//!
//! The worker in `ts/worker` makes one [`Core`], feeds it bytes, and hears back through a `Listener`.

mod clock;
mod driver;
mod listener;
mod plugins;
mod setup;
mod store;

pub use driver::Core;
pub use setup::Setup;
pub use store::Store;
