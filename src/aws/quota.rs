//! Keeps the calls to Elastic Load Balancing to half of what AWS allows.
//!
//! An account has one bucket of 40 calls in each region, refilled at 10 a second. The cluster's own controller draws on
//! it too, and a roll waits for that controller.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::errors::Failure;

const BETWEEN_CALLS: Duration = Duration::from_millis(200);
const BURST: u32 = 20;

/// For each region, when its calls so far will have been paid for. A daemon's clusters may share an account.
static PAID_AT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Makes the call when its turn comes. It must not retry by itself.
pub async fn paced<T>(region: &str, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let burst = BETWEEN_CALLS * BURST;
    let paid_at = update(region, |paid_at| paid_at + BETWEEN_CALLS);
    sleep_until(paid_at.checked_sub(burst).unwrap_or_else(Instant::now)).await;
    let result = call.await;
    // Others have emptied AWS's bucket, so what is left of the burst would only be refused as well.
    if result.as_ref().is_err_and(Failure::is_passing) {
        update(region, |paid_at| paid_at.max(Instant::now() + burst));
    }
    result
}

fn update(region: &str, change: impl FnOnce(Instant) -> Instant) -> Instant {
    let (mut regions, now) = (PAID_AT.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
    let paid_at = regions.entry(region.to_owned()).or_insert(now);
    *paid_at = change(now.max(*paid_at));
    *paid_at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn twenty_calls_go_at_once_and_then_five_a_second() {
        let start = Instant::now();
        let call = || paced("test-region", async { Ok(start.elapsed().as_millis()) });
        let times = futures::future::try_join_all((0..30).map(|_| call())).await.unwrap();
        assert_eq!((times[19], times[20], times[29]), (0, 200, 2000));
    }
}
