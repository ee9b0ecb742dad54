//! Readers write nothing, need no lock, and see whole appends only.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::support::{Bucket, SAMPLE, Scratch, frozen};
use crate::journal::latest_roll;
use crate::ports::Journal;
use crate::roll::event::{Entry, Event};

/// Every file and folder, with when it was last changed and what it holds.
fn listing(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let own = (path.to_owned(), (fs::metadata(path).unwrap().modified().unwrap(), fs::read(path).unwrap_or_default()));
    fs::read_dir(path).into_iter().flatten().flat_map(|entry| listing(&entry.unwrap().path())).chain([own]).collect()
}

#[test]
fn reading_changes_no_file_of_either_format() {
    for scratch in [Scratch::holding(&SAMPLE), Scratch::copy_of(&frozen("1/sample"))] {
        let before = listing(scratch.folder.path());
        assert!(!scratch.folder.is_locked());
        assert!(scratch.latest_roll().unwrap().is_some() && !scratch.history().unwrap().is_empty());
        assert!(listing(scratch.folder.path()) == before);
    }
}

#[tokio::test]
async fn reading_the_shared_journal_leaves_an_empty_disk_empty() {
    let (bucket, reader) = (Rc::new(Bucket::default()), Scratch::empty());
    Scratch::empty().share(&bucket).await.unwrap().0.append(&SAMPLE).await.unwrap();
    bucket.denies.set(true);
    assert!(latest_roll(&reader.folder, Some(&bucket.copy())).await.unwrap().is_some());
    assert_eq!(bucket.history(&reader).await.unwrap().len(), SAMPLE.len());
    assert!(!reader.folder.path().exists());
}

#[test]
fn a_reader_beside_a_writer_always_sees_a_sound_history() {
    let (scratch, twice) = (Scratch::holding(&[]), [&SAMPLE[..], &SAMPLE].concat());
    std::thread::scope(|scope| {
        // Each process that appends moves sled's records to a file, and starts sled afresh.
        let writer = scope.spawn(|| twice.chunks(30).for_each(|run| scratch.append(run)));
        let mut seen = 0;
        while !writer.is_finished() {
            let history = scratch.history().unwrap();
            assert!(twice.starts_with(&history) && history.len() >= seen);
            seen = history.len();
            scratch.latest_roll().unwrap();
        }
    });
    assert_eq!(scratch.history().unwrap(), twice);
}

#[test]
fn a_record_too_large_for_sleds_log_and_settings_that_look_like_a_record_are_read_back() {
    let Event::RollStarted(mut spec) = SAMPLE[0].event.clone() else { panic!("the sample begins with a roll") };
    spec.strategy.rules.readiness_gates = [("format".into(), "2".into()), ("hash".into(), "0".repeat(64))].into();
    spec.selection.instances.extend((0..40_000).map(|nth| format!("i-{nth:017}").into()));
    let entries = [Entry { event: Event::RollStarted(spec), ..SAMPLE[0].clone() }, SAMPLE[1].clone()];
    let scratch = Scratch::holding(&entries);
    assert!(fs::read_dir(scratch.file("events/blobs")).unwrap().next().is_some());
    assert!(scratch.history().unwrap() == entries);
}
