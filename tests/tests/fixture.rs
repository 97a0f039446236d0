//! Stores that earlier releases wrote must open, and those of later releases must be refused.

use std::fs;

use mantou_core::{Config, Fault, log::record::FORMAT_VERSION, store::FileKind};
use mantou_tests::{
    Files, Script, bodies,
    first_start::{Mishap, start_with_mishap},
    fixture::{self, numbered, send, subscribe, subscribe_durably},
};

fn assert_holds_everything(files: Files) {
    let mut script = Script::start(Config::default(), files).unwrap();
    let client = script.connect("shop");
    assert_eq!(script.send(&client, numbered())[0].command(), "RECEIPT");
    script.send(&client, send("/topic/news.today", "news"));
    for (subscription, expected) in [
        (subscribe("/queue/orders"), &["order 5", "order 13", "order 23"][..]),
        (subscribe("/queue/DLQ"), &["order 7"]),
        (subscribe("/queue/ranked"), &["high", "low"]),
        (subscribe("/queue/sales"), &["sale"]),
        (subscribe("/queue/news"), &["news"]),
        (subscribe("/queue/later"), &[]),
        (subscribe("/topic/prices.green").with("activemq.retroactive", true), &["green"]),
        (subscribe_durably(), &["green"]),
    ] {
        assert_eq!(bodies(script.send(&client, subscription)), expected);
    }
    script.wait(80_000);
    assert_eq!(bodies(script.write(&client, &[])), ["later"]);
}

#[test]
fn the_store_of_every_format_version_opens() {
    (1..=FORMAT_VERSION).map(fixture::read).for_each(assert_holds_everything);
}

fn version_of(file: &[u8]) -> u32 {
    u32::from_le_bytes(file[8..12].try_into().unwrap())
}

/// A release of version 1 must find in the files of its version only what it wrote.
fn assert_old_files_are_untouched(old: &Files, files: &Files) {
    for (file, bytes) in files {
        match old.get(file) {
            Some(before) => assert_eq!(bytes, before, "{file} has changed"),
            None => assert!(bytes.len() < 12 || [0, FORMAT_VERSION].contains(&version_of(bytes)), "{file}"),
        }
    }
}

/// An earlier release begins with the newest journal, so its version is what makes that release refuse the store.
#[test]
fn a_start_migrates_with_a_new_journal_and_writes_to_no_old_file() {
    let old = fixture::read(1);
    let mut script = Script::start(Config::default(), old.clone()).unwrap();
    let (_, newest) = script.files().into_iter().rfind(|(file, _)| file.kind == FileKind::Journal).unwrap();
    assert_eq!(version_of(&newest), FORMAT_VERSION);
    let client = script.connect("other");
    assert_eq!(script.send(&client, send("/queue/today", "new"))[0].command(), "RECEIPT");
    assert_old_files_are_untouched(&old, &script.files());
    assert_holds_everything(script.files());
}

#[test]
fn a_migration_survives_a_mishap_at_each_of_its_steps() {
    let (old, config) = (fixture::read(1), Config { segment_bytes: 2048, ..Config::default() });
    for mishap in [Mishap::Kill, Mishap::PowerCut, Mishap::RefusedWrite, Mishap::FullDisk] {
        for seed in 0..40 {
            let start = |answers| start_with_mishap(config.clone(), old.clone(), mishap, answers, seed);
            let outcomes: Vec<_> = (0..).map_while(start).collect();
            let is_added = |kind| outcomes.iter().flatten().any(|(id, _)| id.kind == kind && !old.contains_key(id));
            assert!(is_added(FileKind::Journal) && is_added(FileKind::Compacted), "the steps include a compaction");
            for (answers, files) in outcomes.into_iter().enumerate() {
                println!("{mishap:?} after {answers} answers, seed {seed}");
                assert_old_files_are_untouched(&old, &files);
                assert_holds_everything(files);
            }
        }
    }
}

#[test]
fn a_migration_survives_a_cut_at_each_byte_of_its_snapshot() {
    let old = fixture::read(1);
    let migrated = Script::start(Config::default(), old.clone()).unwrap().files();
    let (&journal, bytes) = migrated.iter().rfind(|(file, _)| file.kind == FileKind::Journal).unwrap();
    for length in 0..=bytes.len() {
        assert_holds_everything(old.clone().into_iter().chain([(journal, bytes[..length].to_vec())]).collect());
    }
}

#[test]
fn a_store_that_is_too_full_to_migrate_stays_as_it_was() {
    let files = start_with_mishap(Config::default(), fixture::read(1), Mishap::FullDisk, 0, 0).unwrap();
    assert_eq!(files, fixture::read(1));
}

#[test]
fn lost_checkpoints_are_rebuilt() {
    let mut files = fixture::read(FORMAT_VERSION);
    assert!(files.extract_if(.., |file, _| file.kind == FileKind::Checkpoint).count() > 0);
    assert_holds_everything(files);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (mut files, newer) = (fixture::read(FORMAT_VERSION), FORMAT_VERSION + 1);
    files.values_mut().for_each(|bytes| bytes[8..12].copy_from_slice(&newer.to_le_bytes()));
    let fault = Script::start(Config::default(), files).err().expect("it is refused");
    assert!(matches!(fault, Fault::NewerFormat { .. }));
    assert!(fault.to_string().contains(&format!(".journal has format version {newer}")), "{fault}");
}

#[test]
#[ignore = "run it once for each new format version"]
fn write_the_fixture() {
    let (files, folder) = (fixture::generate(), fixture::folder(FORMAT_VERSION));
    assert!(files.keys().any(|file| file.kind == FileKind::Compacted));
    fs::create_dir(&folder).expect("a format's fixture is written once, and never replaced");
    files.iter().for_each(|(file, bytes)| fs::write(folder.join(file.to_string()), bytes).unwrap());
}
