//! Finds the patterns that match a name without looking at the others.

use alloc::{collections::VecDeque, string::String, vec::Vec};

use smallvec::SmallVec;

use super::words::{Word, Words};
use crate::lists;
use crate::map::{Map, Secret};

const ROOT: usize = 0;

/// In order.
type NodeSet = SmallVec<[usize; 16]>;

fn add(set: &mut NodeSet, node: usize) {
    if let Err(place) = set.binary_search(&node) {
        set.insert(place, node);
    }
}

/// Values filed under patterns, in a trie of words.
#[derive(Debug)]
pub(crate) struct PatternMap<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<usize>,
    secret: Secret,
}

#[derive(Debug)]
struct Node<T> {
    literals: Map<String, usize>,
    one: Option<usize>,
    many: Option<usize>,
    /// Reached by a `#`, so it stays a candidate whatever word comes next.
    repeats: bool,
    values: VecDeque<T>,
}

impl<T> Node<T> {
    fn new(secret: Secret) -> Self {
        Self { literals: secret.map(), one: None, many: None, repeats: false, values: VecDeque::new() }
    }

    fn child(&self, word: Word) -> Option<usize> {
        match word {
            Word::Literal(word) => self.literals.get(word).copied(),
            Word::One => self.one,
            Word::Many => self.many,
        }
    }

    fn set_child(&mut self, word: Word, child: Option<usize>) {
        match (word, child) {
            (Word::Literal(word), Some(child)) => _ = self.literals.insert(word.into(), child),
            (Word::Literal(word), None) => _ = self.literals.remove(word),
            (Word::One, _) => self.one = child,
            (Word::Many, _) => self.many = child,
        }
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.literals.is_empty() && self.one.is_none() && self.many.is_none()
    }
}

impl<T: Clone + PartialEq> PatternMap<T> {
    pub fn new(secret: Secret) -> Self {
        Self { nodes: alloc::vec![Node::new(secret)], vacant: Vec::new(), secret }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.nodes[ROOT].is_empty()
    }

    /// Adds an entry, even if there is an equal one.
    pub fn insert(&mut self, pattern: &str, value: T) {
        let mut node = ROOT;
        for word in Words::pattern(pattern) {
            node = self.nodes[node].child(word).unwrap_or_else(|| self.add_child(node, word));
        }
        self.nodes[node].values.push_back(value);
    }

    /// Removes one entry, if there is such, and the nodes that only it needed.
    pub fn remove(&mut self, pattern: &str, value: &T) {
        let (mut node, mut path) = (ROOT, Vec::new());
        for word in Words::pattern(pattern) {
            let Some(child) = self.nodes[node].child(word) else { return };
            path.push((node, word));
            node = child;
        }
        lists::remove(&mut self.nodes[node].values, value);
        while self.nodes[node].is_empty()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes[parent].set_child(word, None);
            self.nodes[node] = Node::new(self.secret);
            self.vacant.push(node);
            node = parent;
        }
    }

    /// Appends the value of each entry that matches `name`, once for each entry.
    ///
    /// All candidates advance together, a word at a time, so no node is visited twice for one word.
    pub fn collect(&self, name: &str, into: &mut Vec<T>) {
        let (mut first, mut second) = (NodeSet::new(), NodeSet::new());
        let (mut candidates, mut next) = (&mut first, &mut second);
        self.enter(Some(ROOT), candidates);
        for word in Words::literal(name) {
            for &index in candidates.iter() {
                let node = &self.nodes[index];
                if node.repeats {
                    add(next, index);
                }
                self.enter(node.child(word), next);
                self.enter(node.one, next);
            }
            if next.is_empty() {
                return;
            }
            candidates.clear();
            core::mem::swap(&mut candidates, &mut next);
        }
        candidates.iter().for_each(|&index| into.extend(self.nodes[index].values.iter().cloned()));
    }

    /// Adds a node and, since `#` may stand for no word, the chain of those after it.
    fn enter(&self, mut node: Option<usize>, candidates: &mut NodeSet) {
        while let Some(index) = node {
            add(candidates, index);
            node = self.nodes[index].many;
        }
    }

    fn add_child(&mut self, parent: usize, word: Word) -> usize {
        let child = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::new(self.secret));
            self.nodes.len() - 1
        });
        self.nodes[child].repeats = word == Word::Many;
        self.nodes[parent].set_child(word, Some(child));
        child
    }
}
