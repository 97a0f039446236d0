//! How a host installs plugins and reads their counts.

use super::Broker;
use crate::plugin::{Plugin, Statistics};
use alloc::vec::Vec;

impl Broker {
    /// Replaces the plugins, which run in this order. One that keeps its name keeps its counts.
    pub fn set_plugins(&mut self, plugins: Vec<Plugin>) {
        self.engine.set_plugins(plugins);
    }

    /// Each plugin, with what it has done.
    pub fn plugins(&self) -> impl Iterator<Item = (&Plugin, &Statistics)> {
        self.engine.publisher().plugins()
    }
}
