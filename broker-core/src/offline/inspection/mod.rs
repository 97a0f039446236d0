//! Reads every record of a store, says what is wrong and what that costs, and can then make the store sound.

mod repair;

use super::report::{Damage, Loss, Report};
use super::rescue::Rescue;
use super::tally::{Tally, tallies_of};
use super::{pattern_of, try_start};
use crate::engine::definitions::DurableScope;
use crate::engine::notes::{BacklogNote, Definition};
use crate::log::offline::{Files, Piece, Segment, Survey, pieces};
use crate::log::record::Targets;
use crate::map::Secret;
use crate::message::Message;
use crate::store::{Fault, FileId};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{format, string::String, vec::Vec};
use core::ops::Range;

/// A store that has been read through.
pub struct Inspection {
    /// What was found.
    pub report: Report,
    secret: Secret,
    survey: Survey,
    rescue: Rescue,
    tallies: BTreeMap<u64, Tally>,
    neighbours: BTreeMap<u64, Neighbours>,
    /// The segments that cannot stay as they are.
    unsound: BTreeSet<FileId>,
    /// The streams whose backlogs were lost.
    adopted: BTreeSet<u64>,
}

/// The messages of one stream that lie next to damage.
#[derive(Default)]
struct Neighbours {
    last_sent_ms: Option<u64>,
    /// How much damage had been found by its last message.
    damage_seen: usize,
    /// Missing positions, with when the messages on either side were sent.
    holes: Vec<(Range<u64>, Option<u64>, Option<u64>)>,
}

impl Inspection {
    /// Reads a whole store, and changes nothing. `entropy` must be unpredictable; `now_ms` is since the Unix epoch.
    pub fn run(files: &mut impl Files, entropy: [u8; 16], now_ms: u64) -> Result<Self, Fault> {
        let (secret, survey) = (Secret(entropy), Survey::take(files)?);
        let rescue = Rescue::new(secret, &survey.notes, now_ms);
        let mut inspection = Self {
            report: Report { doubtful: survey.doubtful, ..Report::default() },
            tallies: tallies_of(&rescue.contents),
            secret,
            survey,
            rescue,
            neighbours: BTreeMap::new(),
            unsound: BTreeSet::new(),
            adopted: BTreeSet::new(),
        };
        let listing = files.list();
        for segment in inspection.survey.segments.clone() {
            inspection.read_segment(files, segment)?;
            if segment.has_bad_checkpoint(files, &listing)? {
                inspection.report.bad_checkpoints.push(segment.file);
            }
        }
        inspection.count_losses();
        let report = &mut inspection.report;
        report.damage.extend(inspection.survey.lost_journal.map(|file| Damage { file, bytes: None }));
        if report.is_sound() {
            report.fault = try_start(files, secret)?;
        }
        Ok(inspection)
    }

    fn read_segment(&mut self, files: &mut impl Files, segment: Segment) -> Result<(), Fault> {
        let Segment { file, length, found } = segment;
        let Some(found) = found else {
            self.report.damage.push(Damage { file, bytes: None });
            return Ok(());
        };
        let bytes = segment.read(files)?;
        for piece in pieces(file, &bytes)? {
            match &piece {
                Piece::Sound(_) => self.report.records += 1,
                Piece::Damaged { bytes, .. } => self.note_damage(file, bytes.start as u64..bytes.end as u64),
            }
            if let Some((targets, message)) =
                sound_message(&piece).and_then(|(at, bytes)| Some((at, Message::decode(bytes)?)))
            {
                self.rescue.saw(&message);
                targets.for_each(|(stream, position)| self.count(file, stream, position, &message));
            }
        }
        if found < length {
            self.note_damage(file, found..length);
        }
        Ok(())
    }

    fn note_damage(&mut self, file: FileId, bytes: Range<u64>) {
        self.unsound.insert(file);
        match self.report.damage.last_mut() {
            Some(Damage { file: last, bytes: Some(range) }) if *last == file && range.end == bytes.start => {
                range.end = bytes.end
            }
            _ => self.report.damage.push(Damage { file, bytes: Some(bytes) }),
        }
    }

    fn count(&mut self, file: FileId, stream: u64, position: u64, message: &Message<'_>) {
        let neighbours = self.neighbours.entry(stream).or_default();
        if !self.tallies.contains_key(&stream) && self.rescue.is_orphan(&self.survey, stream) {
            let id = self.rescue.adopt(stream, position, message);
            let lane = self.rescue.contents.backlogs[&id].lanes.last().expect("it has just got one");
            self.tallies.entry(stream).or_default().expect(lane);
            self.adopted.insert(stream);
        }
        let Some(tally) = self.tallies.get_mut(&stream) else { return };
        if position < tally.next {
            self.unsound.insert(file);
            return;
        }
        if position > tally.next && neighbours.damage_seen < self.report.damage.len() {
            neighbours.holes.push((tally.next..position, neighbours.last_sent_ms, Some(message.timestamp_ms)));
        }
        (neighbours.last_sent_ms, neighbours.damage_seen) = (Some(message.timestamp_ms), self.report.damage.len());
        tally.add(position, message);
    }

    fn count_losses(&mut self) {
        for (&stream, tally) in &mut self.tallies {
            tally.end = tally.end.max(self.survey.stream_ends.get(&stream).copied().unwrap_or(0));
            let neighbours = self.neighbours.entry(stream).or_default();
            neighbours.holes.push((tally.next..tally.end, neighbours.last_sent_ms, None));
        }
        for backlog in self.rescue.contents.backlogs.values_mut() {
            let (mut messages, mut rescued, mut bounds) = (0, 0, None);
            for lane in &mut backlog.lanes {
                let awaited = |(hole, ..): &&(Range<u64>, _, _)| lane.settled.next_absent(hole.start) < hole.end;
                for &(_, after, before) in self.neighbours[&lane.stream].holes.iter().filter(awaited) {
                    let (first, last) = bounds.unwrap_or((after, before));
                    bounds =
                        Some((after.min(first), before.zip(last).map(|(before, last): (u64, u64)| before.max(last))));
                }
                let tally = &self.tallies[&lane.stream];
                let missing = tally.fit(lane);
                let waiting = lane.until.unwrap_or(tally.end).saturating_sub(lane.settled.len());
                lane.seen_before = lane.seen_before.min(tally.end);
                self.report.waiting += waiting;
                // What an orphan lacks was most likely acked, and compacted away.
                if self.adopted.contains(&lane.stream) { rescued += waiting } else { messages += missing }
            }
            let (after_ms, before_ms) = bounds.unwrap_or_default();
            self.report.losses.extend((messages > 0).then(|| Loss {
                holder: describe(backlog),
                messages,
                after_ms,
                before_ms,
            }));
            self.report.rescued.extend((rescued > 0).then(|| (describe(backlog), rescued)));
        }
    }
}

fn sound_message<'a>(piece: &Piece<'a>) -> Option<(Targets<'a>, &'a [u8])> {
    if let Piece::Sound(record) = piece { record.message() } else { None }
}

fn describe(backlog: &BacklogNote<'_>) -> String {
    match &backlog.definition {
        Definition::Queue(queue) => format!("/queue/{}", queue.name),
        Definition::Durable(name, feed) => {
            let client =
                if let DurableScope::ClientId(id) = &name.scope { format!(" of client {id}") } else { String::new() };
            let user = if name.user.is_empty() { String::new() } else { format!(" of user {}", name.user) };
            format!("subscription {}{client}{user} to {}", name.name, pattern_of(feed))
        }
        Definition::Delayed => "the delayed messages".into(),
        Definition::Retained => "the retained messages".into(),
    }
}
