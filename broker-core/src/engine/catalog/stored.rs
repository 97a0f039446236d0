//! The notes of exchanges and bindings.

use super::Catalog;
use super::exchanges::{Declared, Exchanges};
use crate::engine::notes::Note;
use crate::topology::Binding;
use alloc::{borrow::Cow, vec::Vec};

impl Exchanges {
    fn put_exchange(&self, notes: &mut Vec<u8>, name: &str) {
        let stored = self.declared(name).filter(|declared| declared.is_stored());
        let owner = stored.and_then(|declared| declared.owner.as_ref()).map(|owner| owner.user().into());
        let declared = stored.map(|Declared { exchange, .. }| Cow::Borrowed(exchange));
        Note::Exchange { name: name.into(), declared, owner }.put(notes);
    }

    fn put_binding(&self, notes: &mut Vec<u8>, binding: &Binding) {
        let is_bound = self.bindings.get(binding).is_some_and(|state| state.is_stored);
        Note::Binding { binding: Cow::Borrowed(binding), is_bound }.put(notes);
    }

    fn clear_changes(&mut self) {
        self.changed_exchanges.clear();
        self.changed_bindings.clear();
    }
}

impl Catalog {
    /// Appends the notes of what has changed since the last batch.
    pub fn put_changes(&mut self, notes: &mut Vec<u8>) {
        let exchanges = &mut self.exchanges;
        exchanges.changed_exchanges.iter().for_each(|name| exchanges.put_exchange(notes, name));
        exchanges.changed_bindings.iter().for_each(|binding| exchanges.put_binding(notes, binding));
        exchanges.clear_changes();
    }

    /// Appends the notes of everything.
    pub fn put_all(&mut self, notes: &mut Vec<u8>) {
        let exchanges = &mut self.exchanges;
        for (name, _) in
            exchanges.entries.iter().filter(|(_, it)| it.declared.as_ref().is_some_and(Declared::is_stored))
        {
            exchanges.put_exchange(notes, name);
        }
        for (binding, _) in exchanges.bindings.iter().filter(|(_, state)| state.is_stored) {
            Note::Binding { binding: Cow::Borrowed(binding), is_bound: true }.put(notes);
        }
        exchanges.clear_changes();
    }
}
