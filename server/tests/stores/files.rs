//! What is particular to the file store.

use crate::contract::{self, append, journal, read, remove};
use mantou::store::{FileStore, Snapshot, Store};
use mantou_core::store::{FileId, FileKind, Operation, Outcome};
use std::{fs, os::unix::fs::PermissionsExt, path::Path};
use tempfile::tempdir;

fn open(path: &Path) -> FileStore {
    FileStore::open(path, None).unwrap()
}

#[test]
fn a_folder_has_one_store_at_a_time() {
    let folder = tempdir().unwrap();
    let first = open(folder.path());
    let error = FileStore::open(folder.path(), None).err().unwrap().to_string();
    assert!(error.contains(&*folder.path().to_string_lossy()) && error.contains("in use"), "{error}");
    drop(first);
    open(folder.path());
}

#[tokio::test]
async fn what_it_creates_is_private() {
    let folder = tempdir().unwrap();
    let data = folder.path().join("new/data");
    append(&open(&data), journal(1), 0, b"secret").await;
    let entries = fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path());
    for path in entries.chain([data.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn other_files_are_left_alone() {
    let folder = tempdir().unwrap();
    let names = ["notes.txt", "7.temp", "0000000001.journal.damaged"];
    names.iter().for_each(|name| fs::write(folder.path().join(name), "x").unwrap());
    assert_eq!(open(folder.path()).files(), []);
    assert!(names.iter().all(|name| folder.path().join(name).exists()));
}

#[tokio::test]
async fn a_finished_journal_gives_back_its_preallocation() {
    let folder = tempdir().unwrap();
    let store = open(folder.path());
    let length = || folder.path().join(journal(1).to_string()).metadata().unwrap().len();
    append(&store, journal(1), 0, b"one").await;
    assert!(length() > 3);
    append(&store, journal(2), 0, b"two").await;
    assert_eq!(length(), 3);
}

#[tokio::test]
async fn after_a_failed_append_no_other_succeeds() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("elsewhere")).unwrap();
    let store: Box<dyn Store> = Box::new(open(folder.path()));
    fs::rename(folder.path().join("elsewhere"), folder.path().join(journal(1).to_string())).unwrap();
    for file in [journal(1), journal(2)] {
        let outcome = store.execute(file, Operation::Append { offset: 0, bytes: b"x".to_vec() }).await;
        assert!(matches!(outcome, Outcome::Failed(_)), "{outcome:?}");
    }
}

#[tokio::test]
async fn removed_journals_move_to_the_archive_and_overwrite_nothing() {
    let (first, second, archive) = (tempdir().unwrap(), tempdir().unwrap(), tempdir().unwrap());
    for (data, contents) in [(first, b"old"), (second, b"new")] {
        let store = FileStore::open(data.path(), Some(archive.path().into())).unwrap();
        for file in [journal(1), FileId { kind: FileKind::Compacted, number: 1 }] {
            append(&store, file, 0, contents).await;
            remove(&store, file).await;
        }
        drop(store);
        assert_eq!(open(data.path()).files(), []);
    }
    assert_eq!(fs::read(archive.path().join("0000000001.journal")).unwrap(), b"new");
    assert_eq!(fs::read(archive.path().join("0000000001.journal.1")).unwrap(), b"old");
    assert_eq!(fs::read_dir(archive.path()).unwrap().count(), 2);
}

#[tokio::test]
async fn the_archived_journals_of_one_store_step_aside_together() {
    let archive = tempdir().unwrap();
    for (contents, count) in [(b"a", 1), (b"b", 3), (b"c", 2)] {
        let data = tempdir().unwrap();
        let store = FileStore::open(data.path(), Some(archive.path().into())).unwrap();
        for number in 1..=count {
            append(&store, journal(number), 0, contents).await;
            append(&store, journal(number + 10), 0, b"ends it").await;
            remove(&store, journal(number)).await;
        }
    }
    for number in 1..=3 {
        assert_eq!(fs::read(archive.path().join(format!("{}.2", journal(number)))).unwrap(), b"b");
    }
}

#[tokio::test]
async fn a_removed_file_stays_whole_under_another_name() {
    let folder = tempdir().unwrap();
    let (store, file) = (open(folder.path()), FileId { kind: FileKind::Compacted, number: 1 });
    append(&store, file, 0, b"linked").await;
    fs::hard_link(folder.path().join(file.to_string()), folder.path().join("backup")).unwrap();
    remove(&store, file).await;
    assert_eq!(fs::read(folder.path().join("backup")).unwrap(), b"linked");
}

#[tokio::test]
async fn a_segment_waits_for_an_archive_that_is_away() {
    let folder = tempdir().unwrap();
    let (data, archive) = (folder.path().join("data"), folder.path().join("archive"));
    let store = FileStore::open(&data, Some(archive.clone())).unwrap();
    append(&store, journal(1), 0, b"kept").await;
    fs::remove_dir(&archive).unwrap();
    remove(&store, journal(1)).await;
    drop(store);
    assert_eq!(FileStore::open(&data, Some(archive.clone())).unwrap().files(), []);
    assert_eq!(fs::read(archive.join("0000000001.journal")).unwrap(), b"kept");
}

#[tokio::test]
async fn a_snapshot_stays_as_it_was_and_changes_nothing() {
    let folder = tempdir().unwrap();
    let store = open(folder.path());
    append(&store, journal(1), 0, b"older").await;
    append(&store, journal(2), 0, b"before").await;
    let snapshot = Snapshot::open(folder.path()).unwrap();
    append(&store, journal(2), 6, b"after").await;
    append(&store, journal(3), 0, b"newer").await;
    remove(&store, journal(1)).await;

    assert_eq!(snapshot.files().iter().map(|file| file.id).collect::<Vec<_>>(), [journal(1), journal(2)]);
    assert_eq!(read(&snapshot, journal(1), 0, 5).await, b"older");
    assert_eq!(read(&snapshot, journal(2), 0, 14).await, b"before\0\0\0\0\0\0\0\0");
    append(&snapshot, journal(2), 6, b"its own").await;
    assert_eq!(read(&snapshot, journal(2), 4, 9).await, b"reits own");
    remove(&snapshot, journal(2)).await;
    assert_eq!(read(&store, journal(2), 0, 11).await, b"beforeafter");
}

#[tokio::test]
async fn a_snapshot_keeps_the_contract() {
    let folder = tempdir().unwrap();
    contract::while_open(&Snapshot::open(folder.path()).unwrap()).await;
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_large_read_of_a_journal_may_start_and_end_anywhere() {
    let folder = tempdir().unwrap();
    let (store, bytes) = (open(folder.path()), (0..5_000_001_u32).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    append(&store, journal(1), 0, &bytes[..4097]).await;
    append(&store, journal(1), 4097, &bytes[4097..]).await;
    append(&store, journal(2), 0, b"ends it").await;
    for range in [0..bytes.len(), 4095..4096 + (2 << 20), 8192..(1 << 20), 3_000_003..bytes.len()] {
        assert!(read(&store, journal(1), range.start as u64, range.len() as u64).await == bytes[range]);
    }
}
