//! Seeded choices that come out the same on 32-bit and 64-bit targets.

use std::{cell::RefCell, ops::Range, rc::Rc};

/// A source of choices. Clones draw from one stream.
#[derive(Clone)]
pub struct Random(Rc<RefCell<fastrand::Rng>>);

impl Random {
    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(fastrand::Rng::with_seed(seed).into()))
    }

    /// A number in a range.
    pub fn number(&self, range: Range<u64>) -> u64 {
        self.0.borrow_mut().u64(range)
    }

    /// An index below `length`.
    pub fn index(&self, length: usize) -> usize {
        self.number(0..length as u64) as usize
    }

    /// True once in `times`, or never if that is zero.
    pub fn one_in(&self, times: u64) -> bool {
        times > 0 && self.number(0..times) == 0
    }

    /// One of the choices.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    /// One of the items, if there are any.
    pub fn any<T: Clone>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| self.pick(&items))
    }
}
