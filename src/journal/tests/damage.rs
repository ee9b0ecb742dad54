//! A journal is whole or says that it is not, and can then be repaired. A kill or a full disk is never damage.

use std::fs;
use std::io;

use futures::executor::block_on;

use super::support::{SAMPLE, Scratch, frozen, second_roll};
use crate::journal::roll_files::name;
use crate::journal::{self, JournalError, disk};
use crate::ports::Journal;
use crate::roll::event::{Entry, Event, Legality};
use crate::roll::state::{Roll, Status};

fn repair(scratch: &Scratch) -> (Vec<Entry>, Option<u64>) {
    let repair = journal::repair(&scratch.lock(), "tester".into(), None, SAMPLE[0].at).unwrap();
    let mut history = scratch.history().unwrap();
    assert!(matches!(history.pop().unwrap().event, Event::JournalRepaired { .. }));
    assert_eq!(history.len(), repair.kept);
    (history, repair.lost)
}

fn first_file() -> String {
    format!("rolls/{}", name(1))
}

/// Where the copies of an event are.
fn places(bytes: &[u8], seq: usize) -> Vec<usize> {
    let needle = format!("\"seq\":{seq},\"at\"");
    let found = bytes.windows(needle.len()).enumerate().filter(|(_, window)| *window == needle.as_bytes());
    Some(Vec::from_iter(found.map(|(at, _)| at + needle.len()))).filter(|places| !places.is_empty()).unwrap()
}

fn flip_event(scratch: &Scratch, file: &str, seq: usize) {
    scratch.edit(file, |bytes| places(bytes, seq).into_iter().for_each(|at| bytes[at + 4] ^= 1));
}

#[test]
fn what_was_appended_is_in_sled_and_is_read_back_and_a_second_writer_is_kept_out() {
    let scratch = Scratch::holding(&SAMPLE);
    assert_eq!(scratch.history().unwrap(), *SAMPLE);
    let (_store, roll) = scratch.open().unwrap();
    assert_eq!(roll, Roll::replay(SAMPLE.iter()).unwrap());
    assert!(scratch.folder.is_locked() && scratch.folder.try_lock().unwrap().is_none());

    let copy = Scratch::copy_of(scratch.folder.path());
    let values = sled::open(copy.file("events")).unwrap().iter().values().map(Result::unwrap).collect::<Vec<_>>();
    let stored = values.iter().map(|value| journal::entry_of(str::from_utf8(value).unwrap().lines().next().unwrap()));
    assert_eq!(stored.collect::<Option<Vec<_>>>().unwrap(), SAMPLE[second_roll()..]);
}

#[test]
fn no_flipped_bit_and_no_truncation_gives_a_shorter_history_in_silence() {
    let (whole, mut rng, mut caught) = (Scratch::holding(&SAMPLE), fastrand::Rng::with_seed(1), 0);
    for round in 0..60 {
        let scratch = Scratch::copy_of(whole.folder.path());
        let file = ["events/db", &first_file(), "head.json"][round % 3].to_owned();
        scratch.edit(&file, |bytes| {
            let at = rng.usize(..=bytes.iter().rposition(|byte| !b"\0 ".contains(byte)).unwrap());
            if round % 4 == 0 { bytes.truncate(at) } else { bytes[at] ^= 1 << rng.u8(..8) }
        });
        match scratch.history().and_then(|history| Ok((history, scratch.latest_roll()?))) {
            Ok(read) => assert_eq!(read, (SAMPLE.clone(), Roll::replay(&*SAMPLE).unwrap()), "round {round}"),
            Err(JournalError::Damaged { .. }) => {
                caught += 1;
                let (kept, lost) = repair(&scratch);
                assert!(kept.iter().all(|entry| SAMPLE.contains(entry)), "round {round}");
                assert!(lost == Some((SAMPLE.len() - kept.len()) as u64) || file == "head.json", "round {round}");
            }
            Err(JournalError::Newer(_)) if file == "head.json" => {}
            Err(other) => panic!("round {round}: {other}"),
        }
    }
    assert!(caught > 30, "only {caught} of the changes did any damage");
}

#[test]
fn a_head_that_cannot_find_the_latest_roll_fails_verification_too() {
    let scratch = Scratch::holding(&SAMPLE);
    let (right, wrong) = (format!("\"roll_start\":{}", second_roll() + 1), "\"roll_start\":3");
    scratch.edit("head.json", |bytes| *bytes = String::from_utf8_lossy(bytes).replace(&right, wrong).into());
    assert!(matches!(scratch.latest_roll(), Err(JournalError::Damaged { .. })));
    assert!(matches!(scratch.history(), Err(JournalError::Damaged { .. })));
    assert_eq!(repair(&scratch), (SAMPLE.clone(), Some(0)));
}

#[test]
fn a_missing_head_or_database_is_damage() {
    let (headless, scratch) = (Scratch::holding(&SAMPLE), Scratch::holding(&SAMPLE));
    fs::remove_file(headless.file("head.json")).unwrap();
    assert!(matches!(headless.open(), Err(JournalError::Damaged { .. })));
    assert_eq!(repair(&headless), (SAMPLE.clone(), None));
    fs::remove_dir_all(scratch.file("events")).unwrap();
    assert!(matches!(scratch.open(), Err(JournalError::Damaged { .. })));
}

#[test]
fn a_crash_before_the_head_moves_keeps_a_whole_append_and_drops_a_torn_one() {
    for (is_torn, begun) in [(false, second_roll()), (true, second_roll()), (false, 20), (true, 20)] {
        let scratch = Scratch::holding(&SAMPLE[..begun]);
        let old_head = fs::read(scratch.file("head.json")).unwrap();
        scratch.append(&SAMPLE[begun..begun + 5]);
        fs::write(scratch.file("head.json"), old_head).unwrap();
        if is_torn {
            scratch.edit("events/db", |bytes| bytes.truncate(places(bytes, begun + 5)[0]));
        }
        let kept = if is_torn { begun } else { begun + 5 };
        assert_eq!(scratch.history().unwrap(), SAMPLE[..kept]);
        scratch.append(&SAMPLE[kept..]);
        assert_eq!(scratch.history().unwrap(), *SAMPLE);
    }
}

#[test]
fn a_kill_at_any_step_of_moving_records_out_of_sled_loses_nothing() {
    let before = Scratch::copy_of(&frozen("1/sample"));
    let (after, expected) = (Scratch::copy_of(before.folder.path()), before.history().unwrap());
    after.append(&SAMPLE[..1]);
    type Step<'a> = &'a dyn Fn(&Scratch) -> io::Result<()>;
    let steps: [Step<'_>; 6] = [
        &|at| {
            fs::create_dir(at.file("rolls")).and_then(|()| fs::write(at.file(&first_file()).with_extension("new"), "{"))
        },
        &|at| fs::copy(after.file(&first_file()), at.file(&first_file())).map(drop),
        &|at| fs::write(at.file("head.new"), "{"),
        &|at| fs::remove_file(at.file("events/db")),
        &|at| disk::remove(&at.file("events")),
        // What sled leaves when it is killed, or finds the disk full, as it starts. It never opens that again.
        &|at| fs::create_dir(at.file("events")).and_then(|()| fs::write(at.file("events/snap.0000000000000060"), "")),
    ];
    for (nth, step) in steps.iter().enumerate() {
        step(&before).unwrap();
        let killed = Scratch::copy_of(before.folder.path());
        assert_eq!(killed.history().unwrap(), expected, "step {nth}");
        killed.append(&SAMPLE[..1]);
        assert_eq!(killed.lines().unwrap(), after.lines().unwrap(), "step {nth}");
    }
}

#[test]
fn repair_keeps_a_copy_and_the_sound_beginning_and_halts_the_roll() {
    let (scratch, flipped) = (Scratch::holding(&SAMPLE), second_roll() + 10);
    let lines = scratch.lines().unwrap();
    flip_event(&scratch, "events/db", flipped);
    let damaged = fs::read(scratch.file("events/db")).unwrap();
    assert!(scratch.open().err().unwrap().to_string().contains(&format!("event {flipped} is missing or changed")));
    assert_eq!(repair(&scratch), (SAMPLE[..flipped - 1].to_vec(), Some((SAMPLE.len() - flipped + 1) as u64)));
    assert!(scratch.lines().unwrap().starts_with(&lines[..flipped - 1]));
    assert_eq!(scratch.open().unwrap().1.unwrap().status(), Status::Halted);
    let copy = fs::read_dir(scratch.folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path().join("events/db"))
        .find(|path| path.exists());
    assert_eq!(fs::read(copy.unwrap()).unwrap(), damaged);
}

#[test]
fn repair_drops_a_damaged_old_roll_and_keeps_the_one_after_it_in_its_own_format() {
    let scratch = Scratch::holding(&SAMPLE);
    flip_event(&scratch, &first_file(), 5);
    assert_eq!(repair(&scratch).0, SAMPLE[second_roll()..]);

    let scratch = Scratch::copy_of(&frozen("1/sample"));
    let whole = scratch.history().unwrap();
    flip_event(&scratch, "events/db", 5);
    let (kept, _) = repair(&scratch);
    assert!(whole.ends_with(&kept) && kept.len() < whole.len() && kept[0].legality == Legality::Format1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_the_append_says_so_and_leaves_the_journal_sound() {
    for staged in [format!("rolls/{:020}.new", 1), "head.new".to_owned()] {
        let scratch = Scratch::holding(&SAMPLE[..5]);
        std::os::unix::fs::symlink("/dev/full", scratch.file(&staged)).unwrap();
        let (mut store, _) = scratch.open().unwrap();
        let error = block_on(store.append(&SAMPLE[5..6])).unwrap_err().to_string();
        assert!(error.contains("No space left") && error.contains("free some space"), "{error}");
        assert_eq!(scratch.history().unwrap(), SAMPLE[..5]);
        block_on(store.append(&SAMPLE[5..6])).unwrap();
        assert_eq!(scratch.history().unwrap(), SAMPLE[..6]);
    }
}

#[test]
fn a_full_disk_is_known_by_its_kind_when_sled_passes_on_a_copy_of_the_error() {
    let copy = Clone::clone(&sled::Error::Io(rustix::io::Errno::NOSPC.into()));
    assert!(matches!(JournalError::io("folder".as_ref(), copy), JournalError::DiskFull(_)));
}

#[test]
fn a_newer_format_is_neither_read_nor_repaired() {
    let scratch = Scratch::holding(&SAMPLE[..5]);
    fs::write(scratch.file("head.json"), r#"{"format":99,"something":"else"}"#).unwrap();
    assert!(matches!(scratch.history(), Err(JournalError::Newer(99))));
    assert!(matches!(scratch.open(), Err(JournalError::Newer(99))));
    assert!(matches!(
        journal::repair(&scratch.lock(), "tester".into(), None, SAMPLE[0].at),
        Err(JournalError::Newer(99))
    ));
}
