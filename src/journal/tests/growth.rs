//! Earlier rolls cost nothing, still count, and can be archived.

use std::fs;
use std::rc::Rc;

use super::support::{Bucket, SAMPLE, Scratch, entries, frozen, second_roll};
use crate::journal::roll_files::name;
use crate::journal::{JournalError, export_line, import, latest_roll, read_export};
use crate::ports::Journal;
use crate::roll::actor::{Actor, UpgradeRef};
use crate::roll::event::{Entry, Event};
use crate::roll::state::Roll;

/// A roll that finds nothing to do.
fn idle_roll(nth: usize) -> [Entry; 2] {
    let Event::RollStarted(mut spec) = SAMPLE[0].event.clone() else { panic!("the sample begins with a roll") };
    spec.by =
        Actor::RollingUpgrade(UpgradeRef { namespace: "default".into(), name: "nodes".into(), uid: nth.to_string() });
    [Event::RollStarted(spec), Event::Completed]
        .map(|event| Entry::new(SAMPLE[0].at, format!("idle-{nth}").into(), event))
}

#[test]
fn a_start_reads_no_finished_roll_and_verifying_reads_them_all() {
    let scratch = Scratch::holding(&SAMPLE);
    fs::remove_file(scratch.file(&format!("rolls/{}", name(1)))).unwrap();
    assert_eq!(scratch.open().unwrap().1, Roll::replay(&*SAMPLE).unwrap());
    assert_eq!(scratch.latest_roll().unwrap(), Roll::replay(&*SAMPLE).unwrap());
    assert!(scratch.history().unwrap_err().to_string().contains("event 1 is missing"));
}

#[tokio::test]
async fn an_empty_disk_reads_as_much_of_the_shared_journal_after_many_rolls_as_after_two() {
    let (bucket, disk, left_behind) = (Rc::new(Bucket::default()), Scratch::empty(), Scratch::empty());
    let (mut store, _) = disk.share(&bucket).await.unwrap();
    let mut costs = Vec::new();
    for nth in 0..12 {
        for entry in idle_roll(nth) {
            store.append(&[entry]).await.unwrap();
        }
        if nth == 0 {
            left_behind.share(&bucket).await.unwrap();
            continue;
        }
        bucket.reads.set(0);
        let (start, status) = (Scratch::empty().share(&bucket).await.unwrap().1, bucket.copy());
        assert_eq!(start, Roll::replay(&idle_roll(nth)).unwrap());
        assert_eq!(latest_roll(&Scratch::empty().folder, Some(&status)).await.unwrap(), start);
        assert_eq!(latest_roll(&left_behind.folder, Some(&status)).await.unwrap(), start);
        costs.push(bucket.reads.get());
    }
    assert_eq!(costs, [costs[0]; 11]);
}

#[test]
fn an_abort_and_the_last_upgrades_are_carried_over_from_rolls_that_are_gone() {
    let scratch = Scratch::holding(&SAMPLE[..second_roll()]);
    let aborted = scratch.open().unwrap().0.carryover().unwrap().aborted;
    assert_eq!(Vec::from_iter(aborted.keys().map(|group| &**group)), ["nodes-a"]);

    scratch.append(&Vec::from_iter((0..10).flat_map(idle_roll)));
    fs::remove_file(scratch.file(&format!("rolls/{}", name(1)))).unwrap();
    let carryover = scratch.open().unwrap().0.carryover().unwrap();
    assert_eq!(carryover.aborted, aborted);
    let upgrades = Vec::from_iter(carryover.upgrades.iter().map(|ended| (ended.by.to_string(), ended.completed)));
    assert_eq!(upgrades, Vec::from_iter((2..10).map(|nth| (format!("RollingUpgrade default/nodes ({nth})"), true))));

    scratch.append(&SAMPLE[second_roll()..]);
    assert!(scratch.open().unwrap().0.carryover().unwrap().aborted.is_empty(), "someone has rolled the group since");
}

#[test]
fn an_abort_of_format_1_is_carried_over() {
    let export = fs::read(frozen("1/sample.jsonl")).unwrap();
    let mut records = read_export(&"test".into(), &export[..]).unwrap();
    records.truncate(records.iter().rposition(|record| record.line.contains("roll_started")).unwrap());
    let scratch = Scratch::empty();
    import(&scratch.lock(), &records).unwrap();
    scratch.append(&idle_roll(0));
    fs::remove_file(scratch.file(&format!("rolls/{}", name(1)))).unwrap();
    assert!(scratch.open().unwrap().0.carryover().unwrap().aborted.contains_key(&"nodes-a".into()));
}

#[tokio::test]
async fn a_journal_whose_old_rolls_are_archived_is_sound_and_can_be_moved() {
    let (scratch, kept) = (Scratch::holding(&SAMPLE), &SAMPLE[second_roll()..]);
    fs::write(scratch.file("archived"), "the first roll").unwrap();
    assert!(matches!(scratch.history(), Err(JournalError::Io { .. })));
    fs::write(scratch.file("archived"), format!("{:020}\n", second_roll() + 1)).unwrap();
    fs::remove_file(scratch.file(&format!("rolls/{}", name(1)))).unwrap();
    assert_eq!(scratch.history().unwrap(), kept);

    let (lines, imported) = (scratch.lines().unwrap(), Scratch::empty());
    let export: String = lines.iter().map(|line| export_line(line, lines.len()) + "\n").collect();
    import(&imported.lock(), &read_export(&"test".into(), export.as_bytes()).unwrap()).unwrap();
    assert_eq!(imported.history().unwrap(), kept);

    let bucket = Rc::new(Bucket::default());
    scratch.share(&bucket).await.unwrap();
    scratch.share(&bucket).await.unwrap();
    assert_eq!(entries(&bucket.history(&Scratch::empty()).await.unwrap()), kept);
}
