//! Rewrites the damaged segments, and commits what is left under a new store id.

use super::{Inspection, sound_message};

use crate::engine::commit::{FactKind, new_store_id};

use crate::log::offline::{Files, Rebuilder, pieces};
use crate::offline::{hand_over, tally::summaries};
use crate::store::Fault;
use alloc::{collections::BTreeMap, vec::Vec};

impl Inspection {
    /// Makes the store sound, without what the report says is lost. This removes the damaged files.
    pub fn repair(mut self, files: &mut impl Files, segment_bytes: u64) -> Result<(), Fault> {
        let mut rebuilder = Rebuilder::new(files, self.secret, segment_bytes);
        self.rebuild_segments(files, &mut rebuilder)?;
        // A copy of an upstream's table may have lost entries.
        self.rescue.contents.facts.retain(|key, _| !FactKind::Cursor.is_kind_of(key));
        self.rescue.contents.store = Some((new_store_id(self.secret), self.rescue.unused_seq()));
        // The segments that stay may still name streams that are gone, so their ids must not be given again.
        let next_stream_id = self.neighbours.keys().map(|id| id + 1).chain(self.survey.next_stream_id).max();
        let notes = self.rescue.contents.into_snapshot();
        rebuilder.commit(files, summaries(&self.tallies), next_stream_id.unwrap_or(0), &notes)?;
        hand_over(files, &rebuilder, self.secret)
    }

    fn rebuild_segments(&self, files: &mut impl Files, rebuilder: &mut Rebuilder) -> Result<(), Fault> {
        // Without a manifest a position can be in two segments. The first is the one that was counted.
        let may_repeat = self.survey.next_stream_id.is_none();
        let (mut next_positions, mut kept) = (BTreeMap::<u64, u64>::new(), Vec::new());
        for segment in self.survey.segments.iter().filter(|segment| segment.found.is_some()) {
            let stays = !self.unsound.contains(&segment.file);
            if stays {
                rebuilder.keep(files, segment.file, segment.length)?;
            }
            if stays && !may_repeat {
                continue;
            }
            let bytes = segment.read(files)?;
            for (targets, encoded) in pieces(segment.file, &bytes)?.iter().filter_map(sound_message) {
                kept.clear();
                for (stream, position) in targets.filter(|(stream, _)| self.tallies.contains_key(stream)) {
                    let next = next_positions.entry(stream).or_default();
                    kept.extend((position >= *next).then_some((stream, position)));
                    *next = (position + 1).max(*next);
                }
                if !stays && !kept.is_empty() {
                    rebuilder.add(files, &kept, |bytes| bytes.extend_from_slice(encoded))?;
                }
            }
        }
        Ok(())
    }
}
