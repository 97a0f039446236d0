//! The calling convention: how input gets into an instance, and a verdict out.

use super::verdict::Verdict;
use super::{Export, Input, Instance, Plugin};
use alloc::{boxed::Box, format, string::String, vec::Vec};

/// The version of the ABI that this release speaks.
const VERSION: u32 = 1;
/// Room is asked for in these units, so that a message seldom costs more than one call.
const ROOM_UNIT_BYTES: u32 = 4096;

/// An instance, and the room that it has made for input.
pub(super) struct Guest {
    instance: Box<dyn Instance>,
    room_address: u32,
    room_bytes: u32,
}

impl Guest {
    /// Makes an instance, and gives it its settings.
    pub fn start(plugin: &Plugin) -> Result<Self, String> {
        let mut instance = plugin.module.instantiate()?;
        let version = instance.call(Export::Version, VERSION)?;
        if version != VERSION {
            return Err(format!("it speaks version {version} of the plugin ABI, and this Mantou speaks {VERSION}"));
        }
        let mut guest = Self { instance, room_address: 0, room_bytes: 0 };
        match Verdict::decode(&guest.ask(Export::Configure, &[plugin.settings.as_bytes()])?)? {
            Verdict::Reject(reason) => Err(format!("it refused its settings: {reason}")),
            Verdict::Accept | Verdict::Change(_) => Ok(guest),
        }
    }

    #[inline]
    pub fn check(&mut self, input: &Input<'_>) -> Result<Verdict, String> {
        let parts = [input.destination.as_bytes(), input.sender.as_bytes(), input.headers, input.body];
        let lengths = parts.map(|part| (part.len() as u32).to_le_bytes());
        let steps = self.ask(Export::Check, &[lengths.as_flattened(), parts[0], parts[1], parts[2], parts[3]])?;
        if steps.is_empty() { Ok(Verdict::Accept) } else { Verdict::decode(&steps) }
    }

    /// Returns the steps of the verdict.
    #[inline]
    fn ask(&mut self, export: Export, input: &[&[u8]]) -> Result<Vec<u8>, String> {
        let length = input.iter().map(|part| part.len()).sum::<usize>();
        let length = i32::try_from(length).map_err(|_| "the input is too large for it")?.unsigned_abs();
        if length > self.room_bytes {
            self.room_bytes = length.next_multiple_of(ROOM_UNIT_BYTES);
            self.room_address = self.instance.call(Export::Reserve, self.room_bytes)?;
        }
        self.instance.write(self.room_address, input).ok_or("the room that it reserved is outside its memory")?;
        match self.instance.call(export, length)? {
            0 => Ok(Vec::new()),
            address => self.read_steps(address).ok_or_else(|| "its verdict is outside its memory".into()),
        }
    }

    fn read_steps(&self, address: u32) -> Option<Vec<u8>> {
        let length = u32::from_le_bytes(self.instance.read(address, 4)?.try_into().ok()?);
        self.instance.read(address.checked_add(4)?, length)
    }
}
