//! The core as 32-bit wasm must send and store exactly the bytes that the native build does.

use std::{path::PathBuf, process::Command};

use wasmtime::{Config, Engine, Instance, Module, OptLevel, Store};

const SEEDS: u64 = 200;
const TARGET: &str = "wasm32-unknown-unknown";

/// Builds the simulator, with the core in it, as one module.
fn build_guest() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("parity");
    let status = Command::new(env!("CARGO"))
        .args(["rustc", "--quiet", "--package", "mantou-tests", "--lib", "--crate-type", "cdylib", "--target", TARGET])
        .arg("--target-dir")
        .arg(&folder)
        .status();
    assert!(status.unwrap().success(), "the simulator does not build for {TARGET}");
    folder.join(TARGET).join("debug/mantou_tests.wasm")
}

#[test]
fn wasm_and_native_runs_are_identical() -> wasmtime::Result<()> {
    // Compiling the module takes longer than running it.
    let engine = Engine::new(Config::new().cranelift_opt_level(OptLevel::None))?;
    let module = Module::new(&engine, std::fs::read(build_guest())?)?;
    for seed in 0..SEEDS {
        let mut store = Store::new(&engine, ());
        let instance = Instance::new(&mut store, &module, &[])?;
        let place = instance.get_typed_func::<u64, u64>(&mut store, "transcript_of")?.call(&mut store, seed);
        let place = place.map_err(|trap| trap.context(format!("seed {seed} failed as wasm")))?;
        let memory = instance.get_memory(&mut store, "memory").unwrap().data(&store);
        let (wasm, native) =
            (&memory[(place >> 32) as usize..][..place as u32 as usize], mantou_tests::transcript_of(seed));
        let same = wasm.iter().zip(&native).take_while(|(wasm, native)| wasm == native).count();
        let near =
            |bytes: &[u8]| bytes[same.saturating_sub(200)..bytes.len().min(same + 100)].escape_ascii().to_string();
        assert!(wasm == native, "seed {seed} differs at byte {same}:\n{}\n{}", near(wasm), near(&native));
    }
    Ok(())
}
