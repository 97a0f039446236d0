//! Lets the core call plugins that the browser's own WebAssembly engine runs.

use crate::{clock, setup::parse_patterns};
use js_sys::Uint8Array;
use mantou_core::plugin::{Export, Instance, Module, Plugin};
use std::sync::Arc;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// `LoadedPlugin` in `ts/worker/plugins.ts`.
    pub type LoadedPlugin;
    #[wasm_bindgen(method, getter)]
    fn name(this: &LoadedPlugin) -> String;
    #[wasm_bindgen(method, getter)]
    fn url(this: &LoadedPlugin) -> String;
    #[wasm_bindgen(method, getter)]
    fn destinations(this: &LoadedPlugin) -> Vec<String>;
    #[wasm_bindgen(method, getter)]
    fn settings(this: &LoadedPlugin) -> String;
    #[wasm_bindgen(method, catch, js_name = instantiate)]
    fn new_sandbox(this: &LoadedPlugin, export_names: Vec<String>) -> Result<Sandbox, JsValue>;

    type Sandbox;
    #[wasm_bindgen(method, catch, js_name = call)]
    fn call_export(this: &Sandbox, index: u32, argument: u32) -> Result<u32, JsValue>;
    #[wasm_bindgen(method)]
    fn view(this: &Sandbox, address: u32, length: u32) -> Option<Uint8Array>;
}

impl LoadedPlugin {
    /// Checks that it starts and takes its settings.
    pub fn verified(self) -> Result<Plugin, String> {
        let url = self.url();
        let plugin = Plugin {
            name: self.name(),
            destinations: parse_patterns(&self.destinations())?,
            // A page has no users, so there are no permissions to widen.
            reroute: Vec::new(),
            settings: self.settings(),
            module: Arc::new(self),
        };
        plugin.verify().map_err(|cause| format!("cannot load the plugin {url}: {cause}"))?;
        Ok(plugin)
    }
}

fn phrase(thrown: JsValue) -> String {
    thrown.as_string().unwrap_or_default()
}

impl Module for LoadedPlugin {
    fn instantiate(&self) -> Result<Box<dyn Instance>, String> {
        let export_names = Export::ALL.map(|export| export.name().into()).into();
        Ok(Box::new(self.new_sandbox(export_names).map_err(phrase)?))
    }

    fn clock_ns(&self) -> u64 {
        (clock::performance_now() * 1e6) as u64
    }
}

impl Instance for Sandbox {
    fn call(&mut self, export: Export, argument: u32) -> Result<u32, String> {
        self.call_export(export as u32, argument).map_err(phrase)
    }

    fn write(&mut self, address: u32, parts: &[&[u8]]) -> Option<()> {
        // One more copy costs less than a call into JavaScript for each part.
        let bytes = parts.concat();
        self.view(address, bytes.len() as u32).map(|room| room.copy_from(&bytes))
    }

    fn read(&self, address: u32, length: u32) -> Option<Vec<u8>> {
        self.view(address, length).map(|bytes| bytes.to_vec())
    }
}
