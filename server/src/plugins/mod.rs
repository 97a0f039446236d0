//! Loads WebAssembly plugins for the core to call. When they run and what their verdicts do is the core's business.

mod sandbox;
mod ticker;

use crate::{config, runtime::Handle};
use anyhow::{Context, anyhow};
use mantou_core::plugin::Plugin;
use sandbox::{Compiled, Limits};
use std::{
    collections::HashSet,
    fs,
    sync::{Arc, Mutex, PoisonError},
};

/// A server's plugins, which outlive its broker: after a failover the next one gets them too.
pub(crate) struct Installed(Mutex<Current>);

struct Current {
    plugins: Vec<Plugin>,
    broker: Option<Handle>,
}

impl Installed {
    pub fn new(plugins: Vec<Plugin>) -> Self {
        Self(Mutex::new(Current { plugins, broker: None }))
    }

    /// Gives them to a broker, ahead of any client that connects to it later.
    pub fn attach(&self, broker: Handle) {
        self.change(|current| current.broker = Some(broker));
    }

    pub fn replace(&self, plugins: Vec<Plugin>) {
        self.change(|current| current.plugins = plugins);
    }

    fn change(&self, change: impl FnOnce(&mut Current)) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut current);
        if let Some(broker) = &current.broker {
            let plugins = current.plugins.clone();
            broker.cast(|broker| broker.set_plugins(plugins));
        }
    }
}

/// Compiles a plugin, and checks that it starts and takes its settings.
pub fn load(settings: &config::Plugin) -> anyhow::Result<Plugin> {
    let compile = || {
        let limits = Limits { time: settings.timeout, memory_bytes: settings.memory_bytes };
        let plugin = Plugin {
            name: settings.name.clone(),
            destinations: settings.destinations.clone(),
            reroute: settings.reroute.clone(),
            settings: settings.settings.to_string(),
            module: Arc::new(Compiled::new(&fs::read(&settings.path)?, limits)?),
        };
        plugin.verify().map_err(|cause| anyhow!(cause))?;
        anyhow::Ok(plugin)
    };
    compile().with_context(|| format!("cannot load the plugin {}", settings.path.display()))
}

/// Loads them all, on a thread that may block.
pub(crate) async fn load_all(settings: &[config::Plugin]) -> anyhow::Result<Vec<Plugin>> {
    let settings = settings.to_vec();
    let mut plugins =
        tokio::task::spawn_blocking(move || settings.iter().map(load).collect::<Result<Vec<_>, _>>()).await??;
    number_namesakes(&mut plugins);
    Ok(plugins)
}

/// One file may be listed several times, and metrics need a name for each: `redact`, `redact-2`, `redact-3`.
fn number_namesakes(plugins: &mut [Plugin]) {
    let mut taken = HashSet::new();
    for plugin in plugins {
        let stem = plugin.name.clone();
        for number in 2.. {
            if taken.insert(plugin.name.clone()) {
                break;
            }
            plugin.name = format!("{stem}-{number}");
        }
    }
}
