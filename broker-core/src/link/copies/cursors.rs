//! How far each of a link's copies has got with the upstream's tables. That outlasts the connection.

use crate::engine::tables::{Cursor, Sweep};
use crate::engine::{Engine, FactKind};
use crate::map::{Map, Secret};
use alloc::{rc::Rc, vec::Vec};

/// The stored version of a copy that must begin afresh. Any other is stored as one more than it is.
const NONE: u64 = 0;

#[derive(Debug)]
pub(in crate::link) struct Cursors {
    link: usize,
    /// The copies that are being sent afresh. Their cursors are stored only after their sweeps.
    afresh: Map<Rc<str>, (Cursor, Sweep)>,
}

impl Cursors {
    pub fn new(link: usize, secret: Secret) -> Self {
        Self { link, afresh: secret.map() }
    }

    /// The key of the upstream's run. With a pattern, that of a copy's version in that run.
    fn key(&self, engine: &Engine, pattern: Option<&str>) -> Vec<u8> {
        let name = engine.config().links[self.link].name.as_bytes();
        pattern.map_or_else(|| FactKind::Cursor.key(&[name]), |it| FactKind::Cursor.key(&[name, it.as_bytes()]))
    }

    /// The patterns that this store has a copy of, whether or not they are watched.
    pub fn patterns(&self, engine: &Engine) -> Vec<Rc<str>> {
        let prefix = self.key(engine, None);
        let names = engine.commit().recall_all(&prefix).filter_map(|(key, _)| key[prefix.len()..].strip_suffix(&[0]));
        names.filter_map(|name| str::from_utf8(name).ok().map(Rc::from)).collect()
    }

    pub fn get(&self, engine: &Engine, pattern: &str) -> Option<Cursor> {
        self.afresh.get(pattern).map(|(cursor, _)| *cursor).or_else(|| {
            let [run, stored] = [None, Some(pattern)].map(|it| engine.commit().recall(&self.key(engine, it)));
            Some(Cursor { run: run?, version: stored?.checked_sub(1)?, since: 0 })
        })
    }

    /// Notes that the upstream begins a copy afresh.
    pub fn reset(&mut self, engine: &mut Engine, pattern: &Rc<str>, cursor: Cursor) {
        let (run_key, mut void) = (self.key(engine, None), Vec::from([pattern.clone()]));
        // Copies may overlap, so none may go on with one upstream after another has written to them.
        if engine.commit().recall(&run_key) != Some(cursor.run) {
            engine.commit_mut().remember(&run_key, Some(cursor.run));
            self.afresh.clear();
            void.extend(self.patterns(engine));
        }
        for pattern in void {
            let key = self.key(engine, Some(&pattern));
            engine.commit_mut().remember(&key, Some(NONE));
        }
        let sweep = engine.tables().plan_sweep(engine.backlogs(), engine.commit(), pattern);
        self.afresh.insert(pattern.clone(), (cursor, sweep));
    }

    /// Takes the cursor of a mark, once all before that is stored. Says false while a sweep has further to go.
    pub fn advance(&mut self, engine: &mut Engine, pattern: &str, cursor: Cursor, is_whole: bool) -> bool {
        if let Some((kept, sweep)) = self.afresh.get_mut(pattern) {
            *kept = cursor;
            if !is_whole || !engine.sweep_copy(sweep) {
                return !is_whole;
            }
            self.afresh.remove(pattern);
        }
        let (key, stored) = (self.key(engine, Some(pattern)), Some(cursor.version.saturating_add(1)));
        if engine.commit().recall(&key) != stored {
            engine.commit_mut().remember(&key, stored);
        }
        true
    }
}
