//! What `mantou_core::store` asks of every store.

use futures_util::future::join_all;
use mantou::store::Store;
use mantou_core::store::{FileId, FileKind, Operation, Outcome};

/// Checks an empty store, and leaves it empty.
pub async fn while_open(store: &dyn Store) {
    assert_eq!(store.files(), []);
    for kind in FileKind::ALL {
        any_range_reads_back(store, FileId { kind, number: 1 }).await;
        a_removed_file_starts_afresh(store, FileId { kind, number: (1 << 32) + 5 }).await;
    }
    files_do_not_mix(store).await;
}

/// Checks a store that outlasts its process. It is empty at first.
pub async fn across_openings(open: impl AsyncFn() -> Box<dyn Store>) {
    let kept = FileKind::ALL.map(|kind| FileId { kind, number: 3 });
    let removed = journal(2);
    let store = open().await;
    for file in kept.into_iter().chain([removed]) {
        append(&*store, file, 0, b"first\0").await;
        if file.kind != FileKind::Checkpoint {
            append(&*store, file, 6, b"second").await;
        }
    }
    remove(&*store, removed).await;
    drop(store);

    let store = open().await;
    let mut listed = store.files();
    listed.sort_by_key(|file| file.id);
    assert_eq!(listed.iter().map(|file| file.id).collect::<Vec<_>>(), kept[..3], "temp files are gone");
    for file in listed {
        let written: &[u8] = if file.id.kind == FileKind::Checkpoint { b"first\0" } else { b"first\0second" };
        let contents = read(&*store, file.id, 0, file.length).await;
        let padding = contents.strip_prefix(written).expect("it starts with what was appended");
        assert!(padding.iter().all(|&byte| byte == 0));
    }
}

async fn any_range_reads_back(store: &dyn Store, file: FileId) {
    let lengths: &[usize] = if file.kind == FileKind::Checkpoint { &[5 << 20] } else { &[1, 4095, 5 << 20, 7, 70_000] };
    let mut whole = Vec::new();
    for &length in lengths {
        let bytes = noise(whole.len() as u64, length);
        append(store, file, whole.len() as u64, &bytes).await;
        whole.extend(bytes);
    }
    let end = whole.len();
    for range in [0..end, 0..1, 1..4096, 100..5000, end - 70_010..end - 3, end - 1..end] {
        let bytes = read(store, file, range.start as u64, range.len() as u64).await;
        assert!(bytes == whole[range.clone()], "{file} differs in {range:?}");
    }
    remove(store, file).await;
}

async fn a_removed_file_starts_afresh(store: &dyn Store, file: FileId) {
    remove(store, file).await;
    append(store, file, 0, b"the old contents").await;
    remove(store, file).await;
    append(store, file, 0, b"new").await;
    assert_eq!(read(store, file, 0, 3).await, b"new");
    remove(store, file).await;
}

async fn files_do_not_mix(store: &dyn Store) {
    let kinds = [FileKind::Journal, FileKind::Compacted, FileKind::Temp];
    let files = (10..14).flat_map(|number| kinds.map(|kind| FileId { kind, number }));
    let jobs = files.zip(0..).map(async |(file, seed)| {
        let whole = noise(seed, 3000);
        for offset in [0, 1000, 2000] {
            append(store, file, offset as u64, &whole[offset..][..1000]).await;
            assert!(read(store, file, 0, offset as u64 + 1000).await == whole[..offset + 1000], "{file} differs");
        }
        remove(store, file).await;
    });
    join_all(jobs).await;
}

pub fn journal(number: u64) -> FileId {
    FileId { kind: FileKind::Journal, number }
}

pub async fn append(store: &dyn Store, file: FileId, offset: u64, bytes: &[u8]) {
    done(store.execute(file, Operation::Append { offset, bytes: bytes.to_vec() }).await);
}

pub async fn read(store: &dyn Store, file: FileId, offset: u64, length: u64) -> Vec<u8> {
    done(store.execute(file, Operation::Read { offset, length }).await)
}

pub async fn remove(store: &dyn Store, file: FileId) {
    done(store.execute(file, Operation::Remove).await);
}

fn done(outcome: Outcome) -> Vec<u8> {
    let Outcome::Done(bytes) = outcome else { panic!("{outcome:?}") };
    bytes
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), step).skip(2).take(length).map(|state| (state >> 56) as u8).collect()
}
