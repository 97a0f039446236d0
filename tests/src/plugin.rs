//! A plugin that does whatever a message's `ruling` header says. It speaks the plugins' ABI, but is native code, so
//! that the simulator also runs as wasm.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use mantou_core::plugin::{Export, Instance, Module, Plugin};

use crate::catalogue::{SCREENED, pattern};

// The kinds of step in a verdict.
const REJECT: u8 = 1;
const REROUTE: u8 = 2;
const SET_BODY: u8 = 5;
/// Input goes at address 0, and each verdict over it, here.
const VERDICT_ADDRESS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Reject,
    Trap,
    /// Appends a [`seal`] to the body, so that a second judgement would show.
    Rewrite,
    /// To [`SCREENED`], where no user may send.
    Reroute,
}

impl Ruling {
    pub const ALL: [Self; 4] = [Self::Reject, Self::Trap, Self::Rewrite, Self::Reroute];

    pub fn refuses(self) -> bool {
        matches!(self, Self::Reject | Self::Trap)
    }
}

pub fn seal(sender: &str) -> Vec<u8> {
    format!(" sealed for {sender}").into()
}

/// The plugin, watching one queue. Each call seems to take `call_ns`.
pub fn watching(queue: &str, call_ns: u64) -> Plugin {
    Plugin {
        name: "judge".into(),
        destinations: vec![pattern(queue)],
        reroute: vec![pattern(SCREENED)],
        settings: "{}".into(),
        module: Arc::new(Judge { call_ns, clock_ns: AtomicU64::new(0) }),
    }
}

struct Judge {
    call_ns: u64,
    clock_ns: AtomicU64,
}

impl Module for Judge {
    fn instantiate(&self) -> Result<Box<dyn Instance>, String> {
        Ok(Box::<Running>::default())
    }

    fn clock_ns(&self) -> u64 {
        self.clock_ns.fetch_add(self.call_ns, Ordering::Relaxed)
    }
}

#[derive(Default)]
struct Running {
    memory: Vec<u8>,
    has_trapped: bool,
}

impl Running {
    fn check(&mut self) -> Result<u32, String> {
        let (lengths, mut rest) = self.memory.split_at(16);
        let [_destination, sender, headers, body] = std::array::from_fn(|part| {
            rest.split_off(..u32::from_le_bytes(lengths.as_chunks().0[part]) as usize).unwrap()
        });
        let (sender, headers) = (str::from_utf8(sender).unwrap(), str::from_utf8(headers).unwrap());
        let asked = headers.lines().find_map(|line| line.strip_prefix("ruling:"));
        let (kind, field) = match Ruling::ALL.into_iter().find(|ruling| asked == Some(&format!("{ruling:?}"))) {
            None => return Ok(0),
            Some(Ruling::Reject) => (REJECT, "as it asked".into()),
            Some(Ruling::Rewrite) => (SET_BODY, [body, &seal(sender)].concat()),
            Some(Ruling::Reroute) => (REROUTE, SCREENED.into()),
            Some(Ruling::Trap) => {
                self.has_trapped = true;
                return Err("it trapped".into());
            }
        };
        self.memory.truncate(VERDICT_ADDRESS as usize);
        self.memory.extend(with_length(&[&[kind], &with_length(&field)[..]].concat()));
        Ok(VERDICT_ADDRESS)
    }
}

impl Instance for Running {
    fn call(&mut self, export: Export, _argument: u32) -> Result<u32, String> {
        assert!(!self.has_trapped, "a plugin's instance was used after it failed");
        match export {
            Export::Version => Ok(1),
            Export::Reserve | Export::Configure => Ok(0),
            Export::Check => self.check(),
        }
    }

    fn write(&mut self, address: u32, parts: &[&[u8]]) -> Option<()> {
        self.memory = parts.concat();
        (address == 0).then_some(())
    }

    fn read(&self, address: u32, length: u32) -> Option<Vec<u8>> {
        Some(self.memory.get(address as usize..)?.get(..length as usize)?.into())
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}
