//! A record of all that happens in a run.

use std::{cell::RefCell, fmt, io::Write, rc::Rc};

/// Where the events of a run go. Clones write to the same place.
#[derive(Clone, Default)]
pub enum Transcript {
    /// Nowhere.
    #[default]
    Discard,
    /// To standard output, to be read by a person.
    Print,
    /// To a buffer, with every byte that a broker sends or stores.
    Keep(Rc<RefCell<Vec<u8>>>),
}

impl Transcript {
    pub(crate) fn note(&self, event: fmt::Arguments, bytes: &[u8]) {
        match self {
            Self::Discard => {}
            Self::Print => println!("{event}"),
            Self::Keep(buffer) => {
                let mut buffer = buffer.borrow_mut();
                writeln!(buffer, "{event}").unwrap();
                buffer.extend_from_slice(bytes);
            }
        }
    }
}
