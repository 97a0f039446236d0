//! The options of `Broker.open`, as a [`Config`] and plugins.

use crate::plugins::LoadedPlugin;
use mantou_core::config::{Config, Limits, LinkConfig};
use mantou_core::{pattern::Pattern, plugin::Plugin};
use wasm_bindgen::prelude::*;

const MIB: u64 = 1 << 20;

#[wasm_bindgen]
extern "C" {
    /// `Settings` in `ts/protocol.ts`.
    pub type Settings;
    #[wasm_bindgen(method, getter, js_name = inMemory)]
    fn in_memory(this: &Settings) -> bool;
    #[wasm_bindgen(method, getter)]
    fn upstream(this: &Settings) -> Option<Upstream>;

    type Upstream;
    #[wasm_bindgen(method, getter)]
    fn urls(this: &Upstream) -> js_sys::Array;
    #[wasm_bindgen(method, getter)]
    fn login(this: &Upstream) -> Option<String>;
    #[wasm_bindgen(method, getter, js_name = virtualHost)]
    fn virtual_host(this: &Upstream) -> String;
    #[wasm_bindgen(method, getter)]
    fn share(this: &Upstream) -> Vec<String>;
}

/// Settings that have been checked, before a store is opened for them.
#[wasm_bindgen]
pub struct Setup {
    pub(crate) config: Config,
    pub(crate) plugins: Vec<Plugin>,
}

#[wasm_bindgen]
impl Setup {
    /// Bad settings throw a `TypeError`.
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &Settings, plugins: Vec<LoadedPlugin>) -> Result<Self, js_sys::TypeError> {
        let invalid = |reason: String| js_sys::TypeError::new(&reason);
        let plugins = plugins.into_iter().map(LoadedPlugin::verified).collect::<Result<_, _>>().map_err(invalid)?;
        Ok(Self { config: settings.to_config().map_err(invalid)?, plugins })
    }
}

impl Settings {
    fn to_config(&self) -> Result<Config, String> {
        // In IndexedDB the browser's quota is the limit. In memory, the process must not run out of it.
        let file_bytes = if self.in_memory() { 512 * MIB } else { Limits::default().store_bytes };
        Ok(Config {
            // Room is given back a segment at a time, and a start replays the last one.
            segment_bytes: MIB,
            // A transaction costs several times as much as a file's sync.
            linger_ms: 25,
            is_volatile: self.in_memory(),
            limits: Limits {
                memory_bytes: 64 * MIB,
                store_bytes: file_bytes,
                temp_bytes: file_bytes,
                ..Limits::default()
            },
            links: self.upstream().iter().map(Upstream::to_config).collect::<Result<_, _>>()?,
            is_personal: true,
            ..Config::default()
        })
    }
}

impl Upstream {
    fn to_config(&self) -> Result<LinkConfig, String> {
        Ok(LinkConfig {
            name: "upstream".into(),
            addresses: self.urls().length() as usize,
            login: self.login(),
            virtual_host: self.virtual_host(),
            share: parse_patterns(&self.share())?,
        })
    }
}

pub fn parse_patterns(texts: &[String]) -> Result<Vec<Pattern>, String> {
    texts.iter().map(|text| Pattern::parse(text).map_err(|error| error.to_string())).collect()
}
