//! A start that meets a mishap between any two of the store's answers.

use mantou_core::{Config, Time, store::Outcome};

use crate::{Disk, Files, Node, Random, node::Pace, world::START_UNIX_MS};

/// Long enough for the checkpoints, the compaction and the removals that follow a start.
const RUN_MS: u64 = 10_000;
const STEP_MS: u64 = 250;

/// What befalls a start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The process is killed, with its writes done in full, in part or not at all.
    Kill,
    /// As a kill, and what was not synced may be lost.
    PowerCut,
    /// The disk refuses the next write.
    RefusedWrite,
    /// The disk refuses every write from then on.
    FullDisk,
}

/// Starts a broker on `files`, with a mishap once the store has given so many `answers`. Gives what is then left of the
/// files, or `None` if the broker came to rest with fewer.
pub fn start_with_mishap(config: Config, files: Files, mishap: Mishap, answers: usize, seed: u64) -> Option<Files> {
    let time = |ms| Time { monotonic_ms: ms, unix_ms: START_UNIX_MS + ms };
    let random = Random::new(seed);
    let mut node = Node::start(config, Disk::new(files, random.clone()), time(0), random);
    let (mut answered, mut now_ms) = (0, 0);
    while now_ms < RUN_MS {
        node.disk.is_held = true;
        node.turn(Pace::PROMPT);
        node.disk.is_held = false;
        assert_eq!(node.fault, None);
        if answered == answers {
            if matches!(mishap, Mishap::Kill | Mishap::PowerCut) {
                break;
            }
            node.disk.refuses_one_in = 1;
        }
        let Some((request, outcome)) = node.disk.complete_one() else {
            now_ms += STEP_MS;
            node.set_time(time(now_ms));
            continue;
        };
        if mishap == Mishap::RefusedWrite && matches!(outcome, Outcome::Refused(_)) {
            node.disk.refuses_one_in = 0;
        }
        node.broker.handle_store(request, outcome);
        answered += 1;
    }
    node.kill();
    if mishap == Mishap::PowerCut {
        node.disk.lose_power();
    }
    (answered >= answers).then_some(node.disk.files)
}
