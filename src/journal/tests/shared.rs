//! The shared journal: its fence, and what it takes for its own history.

use std::rc::Rc;

use fastrand::Rng;

use super::support::{Bucket, SAMPLE, Scratch, entries, second_roll};
use crate::journal::{SharedCopy, latest_roll};
use crate::ports::{AppendError, Journal};
use crate::roll::event::Entry;
use crate::roll::state::Roll;

async fn history(bucket: &Rc<Bucket>, disk: &Scratch) -> Vec<Entry> {
    entries(&bucket.history(disk).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn of_two_writers_one_wins_even_with_the_same_events() {
    let (first, second) = SAMPLE.split_at(second_roll());
    for seed in 0..3 {
        let (bucket, disks) = (Rc::new(Bucket::default()), [Scratch::empty(), Scratch::empty()]);
        bucket.dice.replace(Some(Rng::with_seed(seed)));
        let (mut one, mut other) = (disks[0].share(&bucket).await.unwrap().0, disks[1].share(&bucket).await.unwrap().0);
        for batch in first.chunks(10).chain(second.chunks(10)) {
            let loser = match tokio::join!(one.append(batch), other.append(batch)) {
                (Ok(()), Err(AppendError::Overtaken)) => &other,
                (Err(AppendError::Overtaken), Ok(())) => &one,
                both => panic!("seed {seed}: {both:?}"),
            };
            assert!(loser.catch_up().await.unwrap().is_some());
        }
        assert_eq!(history(&bucket, &Scratch::empty()).await, *SAMPLE);
        assert_eq!(Scratch::empty().share(&bucket).await.unwrap().1, Roll::replay(&*SAMPLE).unwrap());
        disks.iter().for_each(|disk| assert_eq!(disk.history().unwrap(), *SAMPLE));
    }
}

#[tokio::test]
async fn a_refused_write_is_an_error_and_leaves_the_local_copy_alone() {
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::empty());
    let (mut store, _) = disk.share(&bucket).await.unwrap();
    bucket.denies.set(true);
    assert!(store.append(&SAMPLE[..5]).await.unwrap_err().to_string().contains("AccessDenied"));
    assert_eq!(disk.history().unwrap(), []);
}

#[tokio::test]
async fn a_journal_that_began_on_a_disk_is_copied_and_another_history_is_refused() {
    let begun = second_roll() + 5;
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::holding(&SAMPLE[..begun]));
    assert_eq!(history(&bucket, &disk).await, SAMPLE[..begun]);
    assert!(bucket.objects.borrow().is_empty(), "a reader copies nothing");
    disk.share(&bucket).await.unwrap();

    // This machine gets only the second roll, from the middle of the one object.
    let other = Scratch::empty();
    other.share(&bucket).await.unwrap();
    other.share(&bucket).await.unwrap().0.append(&SAMPLE[begun..]).await.unwrap();
    assert_eq!(other.history().unwrap(), SAMPLE[second_roll()..]);
    let behind = Scratch::holding(&SAMPLE[..7]);
    for disk in [&disk, &other, &behind] {
        assert_eq!(history(&bucket, disk).await, *SAMPLE);
        assert_eq!(latest_roll(&disk.folder, Some(&bucket.copy())).await.unwrap(), Roll::replay(&*SAMPLE).unwrap());
    }
    behind.share(&bucket).await.unwrap();
    assert_eq!(behind.history().unwrap(), *SAMPLE);

    let stranger = Scratch::holding(&[Entry { roll: "other".into(), ..SAMPLE[0].clone() }]);
    assert!(stranger.share(&bucket).await.err().unwrap().to_string().contains("another history"));
}

#[tokio::test]
async fn objects_that_are_deleted_or_changed_never_read_as_a_shorter_history() {
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::empty());
    let (mut store, _) = disk.share(&bucket).await.unwrap();
    for batch in SAMPLE.chunks(SAMPLE.len() / 3 + 1) {
        store.append(batch).await.unwrap();
    }
    drop(store);
    let whole = bucket.objects.borrow().clone();
    for name in whole.keys() {
        bucket.objects.replace(whole.clone());
        bucket.objects.borrow_mut().get_mut(name).unwrap()[100] ^= 1;
        if !name.ends_with(".jsonl") {
            assert!(Scratch::empty().share(&bucket).await.is_err(), "the shortcut {name} was changed");
            continue;
        }
        assert!(bucket.history(&Scratch::empty()).await.is_err(), "{name} was changed");
        bucket.objects.borrow_mut().remove(name);
        // Only a machine that has seen the end can miss it.
        if Some(name) == whole.keys().last() {
            assert!(disk.share(&bucket).await.is_err() && bucket.history(&disk).await.is_err());
        } else {
            assert!(bucket.history(&Scratch::empty()).await.is_err(), "{name} was deleted");
        }
    }
}

#[tokio::test]
async fn a_missing_shortcut_only_costs_time_and_the_next_writer_adds_it() {
    let (bucket, (before, after)) = (Rc::new(Bucket::default()), SAMPLE.split_at(second_roll() + 5));
    Scratch::empty().share(&bucket).await.unwrap().0.append(before).await.unwrap();
    let (shortcut, _) = bucket.objects.borrow_mut().pop_first().unwrap();

    let disk = Scratch::empty();
    let (mut store, roll) = disk.share(&bucket).await.unwrap();
    assert_eq!(roll, Roll::replay(before).unwrap());
    store.append(after).await.unwrap();

    assert!(bucket.objects.borrow().contains_key(&shortcut));
    assert_eq!(Scratch::empty().share(&bucket).await.unwrap().1, Roll::replay(&*SAMPLE).unwrap());
}

#[tokio::test]
async fn a_mistyped_url_does_not_fork_a_shared_journal() {
    let (bucket, typo, disk) = (Rc::new(Bucket::default()), Rc::new(Bucket::default()), Scratch::empty());
    disk.share(&bucket).await.unwrap().0.append(&SAMPLE[..5]).await.unwrap();
    let error = disk.open().unwrap().0.share(SharedCopy::new("s3://typo", typo.clone())).await.unwrap_err();
    assert!(error.to_string().contains("is a copy of s3://bucket"));
    assert!(typo.objects.borrow().is_empty());
}
