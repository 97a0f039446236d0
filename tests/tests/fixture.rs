//! Stores that earlier releases wrote must open, and those of later releases must be refused.

use std::fs;

use mantou_core::{Config, Fault, log::record::FORMAT_VERSION, store::FileKind};
use mantou_tests::{
    Files, Script, bodies,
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
