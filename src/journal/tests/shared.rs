//! The shared journal, on an object store that gives every reply that S3 can.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::{SAMPLE, Scratch};
use crate::journal::{JournalError, Store};
use crate::ports::{AppendError, EffectError, Journal, Objects};
use crate::roll::event::Entry;
use crate::roll::world::ReadError;

#[derive(Default)]
struct Bucket {
    objects: RefCell<BTreeMap<String, Vec<u8>>>,
    /// Writes that timed out, and may still land.
    late: RefCell<Vec<(String, Vec<u8>)>>,
    /// With it, most writes fail in some way.
    dice: RefCell<Option<Rng>>,
    denies: Cell<bool>,
}

impl Bucket {
    fn put(&self, name: &str, bytes: &[u8]) -> bool {
        let is_free = !self.objects.borrow().contains_key(name);
        self.objects.borrow_mut().entry(name.to_owned()).or_insert_with(|| bytes.to_vec());
        is_free
    }
}

#[async_trait::async_trait(?Send)]
impl Objects for Bucket {
    async fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, EffectError> {
        tokio::task::yield_now().await;
        let (throw, silence) = (self.dice.borrow_mut().as_mut().map(|dice| dice.u8(..7)), "timed out".to_owned());
        match throw {
            _ if self.denies.get() => return Err(EffectError::Refused("AccessDenied".into())),
            Some(0) => return Err(EffectError::NotApplied("409".into())),
            Some(1) => drop(self.put(name, bytes)),
            Some(2) => self.late.borrow_mut().push((name.to_owned(), bytes.to_vec())),
            Some(3) => self.late.take().iter().for_each(|(name, bytes)| _ = self.put(name, bytes)),
            _ => return Ok(self.put(name, bytes)),
        }
        Err(EffectError::Unknown(silence))
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, ReadError> {
        Ok(self.objects.borrow().get(name).cloned())
    }

    async fn names_after(&self, name: &str) -> Result<Vec<String>, ReadError> {
        Ok(self.objects.borrow().keys().filter(|found| found.as_str() > name).cloned().collect())
    }
}

async fn share(scratch: &Scratch, bucket: &Rc<Bucket>) -> Result<Store, JournalError> {
    let (store, _) = Store::open(scratch.lock())?;
    store.share("s3://bucket", bucket.clone()).await.map(|_| store)
}

fn entries(store: &Store) -> Vec<Entry> {
    store.history().unwrap().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sample() -> &'static [Entry] {
    // The simulator that makes it has a runtime of its own.
    std::thread::spawn(|| &SAMPLE[..]).join().unwrap()
}

#[tokio::test(start_paused = true)]
async fn of_two_writers_one_wins_even_with_the_same_events() {
    for seed in 0..5 {
        let (bucket, disks) = (Rc::new(Bucket::default()), [Scratch::new(), Scratch::new(), Scratch::new()]);
        bucket.dice.replace(Some(Rng::with_seed(seed)));
        let (mut one, mut other) = (share(&disks[0], &bucket).await.unwrap(), share(&disks[1], &bucket).await.unwrap());
        for batch in sample().chunks(5) {
            let loser = match tokio::join!(one.append(batch), other.append(batch)) {
                (Ok(()), Err(AppendError::Overtaken)) => &other,
                (Err(AppendError::Overtaken), Ok(())) => &one,
                both => panic!("seed {seed}: {both:?}"),
            };
            assert!(loser.catch_up().await.unwrap().is_some());
        }
        assert_eq!(entries(&share(&disks[2], &bucket).await.unwrap()), sample());
        assert_eq!(one.history().unwrap(), other.history().unwrap());
    }
}

#[tokio::test]
async fn a_refused_write_is_an_error_and_leaves_the_local_copy_alone() {
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::new());
    let mut store = share(&disk, &bucket).await.unwrap();
    bucket.denies.set(true);
    assert!(store.append(&sample()[..5]).await.unwrap_err().to_string().contains("AccessDenied"));
    assert_eq!(entries(&store), []);
}

#[tokio::test]
async fn a_journal_that_began_on_a_disk_is_copied_and_another_history_is_refused() {
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::holding(&sample()[..20]));
    drop(share(&disk, &bucket).await.unwrap());
    share(&disk, &bucket).await.unwrap().append(&sample()[20..]).await.unwrap();
    assert_eq!(entries(&share(&Scratch::holding(&sample()[..7]), &bucket).await.unwrap()), sample());

    let stranger = Scratch::holding(&[Entry { roll: "other".into(), ..sample()[0].clone() }]);
    assert!(share(&stranger, &bucket).await.err().unwrap().to_string().contains("another history"));
}

#[tokio::test]
async fn objects_that_are_deleted_or_changed_never_read_as_a_shorter_history() {
    let (bucket, disk) = (Rc::new(Bucket::default()), Scratch::new());
    let mut store = share(&disk, &bucket).await.unwrap();
    for batch in sample().chunks(sample().len() / 3 + 1) {
        store.append(batch).await.unwrap();
    }
    drop(store);
    let whole = bucket.objects.borrow().clone();
    for (position, name) in whole.keys().enumerate() {
        bucket.objects.replace(whole.clone());
        bucket.objects.borrow_mut().get_mut(name).unwrap()[100] ^= 1;
        assert!(share(&Scratch::new(), &bucket).await.is_err(), "{name} was changed");
        bucket.objects.borrow_mut().remove(name);
        // Only a machine that has seen the end can miss it.
        let (empty, is_last) = (Scratch::new(), position + 1 == whole.len());
        assert!(share(if is_last { &disk } else { &empty }, &bucket).await.is_err(), "{name} was deleted");
    }
}

#[tokio::test]
async fn a_mistyped_url_does_not_fork_a_shared_journal() {
    let (bucket, typo, disk) = (Rc::new(Bucket::default()), Rc::new(Bucket::default()), Scratch::new());
    share(&disk, &bucket).await.unwrap().append(&sample()[..5]).await.unwrap();
    let error = Store::open(disk.lock()).unwrap().0.share("s3://typo", typo.clone()).await.unwrap_err();
    assert!(error.to_string().contains("is a copy of s3://bucket"));
    assert!(typo.objects.borrow().is_empty());
}
