//! Runs the simulator. `SEEDS=17` replays one seed and prints its run; `SEEDS=0..100000` runs a range.

use std::{num::NonZero, ops::Range, panic, thread};

use mantou_tests::{Plant, Tally, Transcript, simulate, simulate_tables};

const DEFAULT_SEEDS: Range<u64> = 0..3_000;

/// A run of the default seeds in which one of these never happens has stopped testing it.
const EXPECTED_EVENTS: &[&str] = &[
    "delivered",
    "redelivered",
    "browsed",
    "dead letters",
    "full",
    "store-refused",
    "out-of-order",
    "slow-consumer",
    "swallowed",
    "power cut",
    "kill",
    "stopped",
    "failed fsync",
    "damage found",
    "checkpoint",
    "compacted",
    "note file",
    "temp",
    "link online",
    "link reset",
    "link swallowed",
    "unauthorized",
    "forbidden",
    "expired",
    "limit",
    "rejected",
    "rewritten",
    "bounced",
    "replies",
    "repeated",
    "large",
    "flood",
    "link's token renewed",
    "hub restored",
    "edge restored",
    "clock stepped",
    "link's user changed",
];

const TABLE_SEEDS: Range<u64> = 0..600;
const TABLE_EVENTS: &[&str] = &[
    "entry",
    "unsent entry",
    "removal",
    "afresh",
    "afresh while connected",
    "cut",
    "restart",
    "full disk",
    "restored or copied",
];

type Simulation = fn(u64, Transcript) -> Tally;

/// The run's tally, or what the model objected to.
fn try_run(run: impl FnOnce() -> Tally + panic::UnwindSafe) -> Result<Tally, String> {
    panic::catch_unwind(run).map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        literal.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

fn run_seeds(seeds: Range<u64>, simulation: Simulation) -> Tally {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let (mut total, mut failures) = (Tally::new(), Vec::new());
    thread::scope(|scope| {
        let share = |first| {
            seeds
                .clone()
                .skip(first)
                .step_by(threads)
                .map(|seed| (seed, try_run(|| simulation(seed, Transcript::Discard))))
        };
        let workers: Vec<_> = (0..threads).map(share).map(|runs| scope.spawn(|| runs.collect::<Vec<_>>())).collect();
        for (seed, result) in workers.into_iter().flat_map(|worker| worker.join().unwrap()) {
            match result {
                Ok(tally) => tally.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count),
                Err(objection) => failures.push(format!("SEEDS={seed}: {objection}")),
            }
        }
    });
    println!("{total:?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    total
}

/// Runs the seeds that `SEEDS` names, or else the default ones, in which all the `events` must happen.
fn check(simulation: Simulation, default_seeds: Range<u64>, events: &[&str]) {
    let Ok(seeds) = std::env::var("SEEDS") else {
        let tally = run_seeds(default_seeds, simulation);
        return events.iter().for_each(|event| assert!(tally.contains_key(event), "no run had: {event}"));
    };
    let number = |text: &str| text.parse().expect("SEEDS is a number, or a range such as 0..100000");
    match seeds.split_once("..") {
        Some((first, end)) => run_seeds(number(first)..number(end), simulation),
        None => simulation(number(&seeds), Transcript::Print),
    };
}

#[test]
fn the_broker_keeps_its_promises() {
    check(|seed, transcript| simulate(seed, None, transcript), DEFAULT_SEEDS, EXPECTED_EVENTS);
}

#[test]
fn every_watcher_ends_with_the_servers_table() {
    check(simulate_tables, TABLE_SEEDS, TABLE_EVENTS);
}

#[test]
fn a_seed_replays_exactly() {
    (0..20).for_each(|seed| assert!(mantou_tests::transcript_of(seed) == mantou_tests::transcript_of(seed)));
}

#[test]
fn planted_bugs_are_caught() {
    for (plant, objection) in [
        (Plant::ReceiptBeforeSync, "before the sync"),
        (Plant::FramesReversed, "out of order"),
        (Plant::WrittenTooSoon, "lost from"),
        (Plant::PasscodeUnchecked, "wrong passcode"),
        (Plant::PermissionsIgnored, "not allowed"),
        (Plant::ExpiryIgnored, "not allowed"),
        (Plant::QuotaIgnored, "past the quota"),
        (Plant::PluginsForgotten, "altered"),
    ] {
        let caught = |seed| {
            try_run(|| simulate(seed, Some(plant), Transcript::Discard)).is_err_and(|found| found.contains(objection))
        };
        assert!(DEFAULT_SEEDS.into_iter().any(caught), "{plant:?} went unnoticed");
    }
}
