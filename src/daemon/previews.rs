//! Plans for HTTP clients. Preflight reads every pod, so one is made at a time for a cluster, and readers share it for
//! a while. However many pages are open, planning takes a small part of the controller's time.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// A plan is kept for this many times as long as it took to make.
const LIFE: u32 = 10;

pub struct Previews<T>(Mutex<Option<Kept<T>>>);

struct Kept<T> {
    key: String,
    until: Instant,
    answer: T,
}

impl<T> Default for Previews<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Previews<T> {
    /// `key` holds the request, and whatever of the cluster is known to change a plan.
    pub async fn get(&self, key: String, make: impl Future<Output = T>) -> T {
        let mut kept = self.0.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| kept.key == key && Instant::now() < kept.until) {
            return kept.answer.clone();
        }
        let began = Instant::now();
        let answer = make.await;
        let until = Instant::now() + (began.elapsed() * LIFE).max(SHORTEST_LIFE);
        *kept = Some(Kept { key, until, answer: answer.clone() });
        answer
    }
}
