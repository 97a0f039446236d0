//! Runs a plugin under wasmtime, with a limit on its time and memory and no way to reach anything else.

use super::ticker::{self, Stopwatch};
use anyhow::{anyhow, bail, ensure};
use bytesize::ByteSize;
use mantou_core::plugin::{Export, Instance, Module};
use std::time::Duration;
use wasmtime::{Memory, ResourceLimiter, Store, Trap, TypedFunc, UpdateDeadline};

const MAX_TABLE_ELEMENTS: usize = 100_000;
const MAX_TABLES: usize = 4;

/// What one instance may use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// For each call.
    pub time: Duration,
    pub memory_bytes: u64,
}

/// A plugin, compiled to machine code.
pub(super) struct Compiled {
    module: wasmtime::Module,
    limits: Limits,
    /// Reads the processor's counter. The system's clock would be the largest cost of a short call.
    clock: quanta::Clock,
}

impl Compiled {
    pub fn new(wasm: &[u8], limits: Limits) -> anyhow::Result<Self> {
        ensure!(wasm.starts_with(b"\0asm"), "it is not a WebAssembly file");
        let module = wasmtime::Module::from_binary(ticker::engine()?, wasm)
            .map_err(|error| anyhow!("it is not a valid WebAssembly module: {}", error.root_cause()))?;
        if let Some(import) = module.imports().next() {
            bail!(
                "it imports {:?} from {:?}, and a plugin may import nothing; build it for wasm32-unknown-unknown",
                import.name(),
                import.module()
            );
        }
        Ok(Self { module, limits, clock: quanta::Clock::new() })
    }
}

impl Module for Compiled {
    fn instantiate(&self) -> Result<Box<dyn Instance>, String> {
        let mut store =
            Store::new(self.module.engine(), Warden { limits: self.limits, stopwatch: Stopwatch::default() });
        store.limiter(|warden| warden);
        store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
        let instance = wasmtime::Instance::new(&mut store, &self.module, &[]).map_err(describe)?;
        let functions = Export::ALL.map(Export::name).into_iter().map(|name| {
            let function = instance.get_typed_func(&mut store, name);
            function.map_err(|_| format!("it exports no function `{name}` from i32 to i32"))
        });
        let functions = functions.collect::<Result<_, _>>()?;
        let memory = instance.get_memory(&mut store, "memory").ok_or("it exports no `memory`")?;
        Ok(Box::new(Sandbox { store, memory, functions }))
    }

    fn clock_ns(&self) -> u64 {
        self.clock.delta_as_nanos(0, self.clock.raw())
    }
}

struct Sandbox {
    store: Store<Warden>,
    memory: Memory,
    functions: Vec<TypedFunc<u32, u32>>,
}

impl Instance for Sandbox {
    fn call(&mut self, export: Export, argument: u32) -> Result<u32, String> {
        self.store.data_mut().stopwatch = Stopwatch::default();
        self.functions[export as usize].call(&mut self.store, argument).map_err(describe)
    }

    fn write(&mut self, address: u32, parts: &[&[u8]]) -> Option<()> {
        let mut room = self.memory.data_mut(&mut self.store).get_mut(address as usize..)?;
        for part in parts {
            room.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        Some(())
    }

    fn read(&self, address: u32, length: u32) -> Option<Vec<u8>> {
        Some(self.memory.data(&self.store).get(address as usize..)?.get(..length as usize)?.to_vec())
    }
}

fn describe(error: wasmtime::Error) -> String {
    match error.downcast_ref::<Trap>() {
        Some(trap) => format!("it trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        None => error.root_cause().to_string(),
    }
}

/// Holds an instance to its limits.
struct Warden {
    limits: Limits,
    stopwatch: Stopwatch,
}

impl Warden {
    fn on_tick(&mut self) -> wasmtime::Result<UpdateDeadline> {
        if self.stopwatch.tick() > self.limits.time {
            wasmtime::bail!("it ran past its time limit of {}", humantime::format_duration(self.limits.time));
        }
        Ok(UpdateDeadline::Continue(1))
    }
}

// Growth past a limit is a failure at once. Were it only denied, the cause would be lost in the plugin's own abort.
impl ResourceLimiter for Warden {
    fn memory_growing(&mut self, _current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired as u64 > self.limits.memory_bytes {
            wasmtime::bail!("it grew past its memory limit of {}", ByteSize(self.limits.memory_bytes));
        }
        Ok(true)
    }

    fn table_growing(&mut self, _current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            wasmtime::bail!("it grew a table past the limit of {MAX_TABLE_ELEMENTS} elements");
        }
        Ok(true)
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        1
    }
}
