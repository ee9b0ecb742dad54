//! A journal is whole or says that it is not, and can then be repaired.

use std::fs;

use futures::executor::block_on;

use super::{SAMPLE, Scratch};
use crate::journal::store::open_sled;
use crate::journal::{JournalError, Salvage, Store};
use crate::ports::Journal;
use crate::roll::event::{Entry, Event};
use crate::roll::state::{Roll, Status};

fn second_roll() -> usize {
    SAMPLE.iter().rposition(|entry| matches!(entry.event, Event::RollStarted(_))).unwrap()
}

fn repair(scratch: &Scratch) -> (Vec<Entry>, Option<u64>) {
    let lock = scratch.lock();
    let repair = Salvage::gather(&lock, SAMPLE[0].at).unwrap().rebuild(&lock, "tester".into()).unwrap();
    drop(lock);
    let mut history = scratch.history().unwrap();
    assert!(matches!(history.pop().unwrap().event, Event::JournalRepaired { .. }));
    assert_eq!(history.len(), repair.kept);
    (history, repair.lost)
}

fn edit(scratch: &Scratch, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(scratch.file(name)).unwrap();
    change(&mut bytes);
    fs::write(scratch.file(name), bytes).unwrap();
}

fn flip_event(scratch: &Scratch, seq: usize) {
    let needle = format!("\"seq\":{seq},\"at\"");
    edit(scratch, "events/db", |bytes| {
        let places: Vec<usize> = bytes
            .windows(needle.len())
            .enumerate()
            .filter(|(_, window)| *window == needle.as_bytes())
            .map(|(at, _)| at)
            .collect();
        assert!(!places.is_empty());
        places.into_iter().for_each(|at| bytes[at + needle.len() + 4] ^= 1);
    });
}

#[test]
fn what_was_appended_is_read_back_and_a_second_user_is_kept_out() {
    let scratch = Scratch::holding(&SAMPLE);
    assert_eq!(scratch.history().unwrap(), *SAMPLE);
    let (_store, roll) = Store::open(scratch.lock()).unwrap();
    assert_eq!(roll, Roll::replay(SAMPLE.iter()).unwrap());
    assert!(scratch.folder.try_lock().unwrap().is_none());
}

#[test]
fn no_flipped_bit_and_no_truncation_gives_a_shorter_history_in_silence() {
    let (whole, mut rng, mut caught) = (Scratch::holding(&SAMPLE), fastrand::Rng::with_seed(1), 0);
    for round in 0..60 {
        let scratch = Scratch::copy_of(whole.folder.path());
        edit(&scratch, if round % 6 == 5 { "head.json" } else { "events/db" }, |bytes| {
            let at = rng.usize(..=bytes.iter().rposition(|byte| *byte != 0).unwrap());
            if round % 4 == 0 { bytes.truncate(at) } else { bytes[at] ^= 1 << rng.u8(..8) }
        });
        match scratch.history() {
            Ok(history) => assert_eq!(history, *SAMPLE, "round {round}"),
            Err(JournalError::Damaged { .. }) => {
                caught += 1;
                let (kept, lost) = repair(&scratch);
                assert!(kept.iter().all(|entry| SAMPLE.contains(entry)), "round {round}");
                assert!(lost == Some((SAMPLE.len() - kept.len()) as u64) || round % 6 == 5, "round {round}");
            }
            Err(JournalError::Newer(_)) if round % 6 == 5 => {}
            Err(other) => panic!("round {round}: {other}"),
        }
    }
    assert!(caught > 30, "only {caught} of the changes did any damage");
}

#[test]
fn a_missing_head_or_database_is_damage() {
    let scratch = Scratch::holding(&SAMPLE);
    fs::remove_file(scratch.file("head.json")).unwrap();
    assert!(matches!(scratch.history(), Err(JournalError::Damaged { .. })));
    assert_eq!(repair(&scratch), (SAMPLE.clone(), None));
    fs::remove_dir_all(scratch.file("events")).unwrap();
    assert!(matches!(scratch.history(), Err(JournalError::Damaged { .. })));
}

#[test]
fn a_crash_between_the_events_and_the_head_loses_nothing() {
    let (before, after) = SAMPLE.split_at(second_roll());
    let scratch = Scratch::holding(before);
    let old_head = fs::read(scratch.file("head.json")).unwrap();
    block_on(Store::open(scratch.lock()).unwrap().0.append(&after[..5])).unwrap();
    fs::write(scratch.file("head.json"), old_head).unwrap();
    block_on(Store::open(scratch.lock()).unwrap().0.append(&after[5..])).unwrap();
    assert_eq!(scratch.history().unwrap(), *SAMPLE);
}

#[test]
fn a_start_reads_no_finished_roll_and_verifying_reads_them_all() {
    let scratch = Scratch::holding(&SAMPLE);
    let db = open_sled(scratch.folder.path(), "events").unwrap();
    db.insert(3_u64.to_be_bytes(), "not an event").and_then(|_| db.flush()).unwrap();
    drop(db);
    assert_eq!(Store::open(scratch.lock()).unwrap().1.unwrap().status(), Status::Completed);
    assert!(scratch.history().unwrap_err().to_string().contains("event 3"));
}

#[test]
fn repair_keeps_a_copy_and_the_sound_beginning_and_halts_the_roll() {
    let (scratch, flipped) = (Scratch::holding(&SAMPLE), second_roll() + 10);
    flip_event(&scratch, flipped);
    let damaged = fs::read(scratch.file("events/db")).unwrap();
    assert_eq!(repair(&scratch), (SAMPLE[..flipped - 1].to_vec(), Some((SAMPLE.len() - flipped + 1) as u64)));
    assert_eq!(Store::open(scratch.lock()).unwrap().1.unwrap().status(), Status::Halted);
    let copy = fs::read_dir(scratch.folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path().join("events/db"))
        .find(|path| path.exists());
    assert_eq!(fs::read(copy.unwrap()).unwrap(), damaged);
}

#[test]
fn repair_drops_a_damaged_old_roll_and_keeps_the_one_after_it() {
    let scratch = Scratch::holding(&SAMPLE);
    flip_event(&scratch, 5);
    assert!(scratch.history().is_err(), "and sled has now cut its log at the damage");
    assert_eq!(repair(&scratch).0, SAMPLE[second_roll()..]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_the_append_and_says_so() {
    let scratch = Scratch::holding(&SAMPLE[..5]);
    // A head of another length is written anew, and so needs space.
    fs::write(scratch.file("head.json"), fs::read_to_string(scratch.file("head.json")).unwrap().trim()).unwrap();
    std::os::unix::fs::symlink("/dev/full", scratch.file("head.new")).unwrap();
    let error = block_on(Store::open(scratch.lock()).unwrap().0.append(&SAMPLE[5..6])).unwrap_err().to_string();
    assert!(error.contains("No space left") && error.contains("free some space"), "{error}");
    assert!(scratch.history().unwrap().starts_with(&SAMPLE[..5]));
}

#[test]
fn a_newer_format_is_neither_read_nor_repaired() {
    let scratch = Scratch::holding(&SAMPLE[..5]);
    fs::write(scratch.file("head.json"), r#"{"format":2,"something":"else"}"#).unwrap();
    assert!(matches!(scratch.history(), Err(JournalError::Newer(2))));
    assert!(matches!(Salvage::gather(&scratch.lock(), SAMPLE[0].at), Err(JournalError::Newer(2))));
}
