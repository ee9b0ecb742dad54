//! Counts every attempt at an AWS call, the SDK's own retries included.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_sdk_ec2::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;

/// Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct CallCounts(Arc<[AtomicU64; 2]>);

impl CallCounts {
    pub fn calls(&self) -> u64 {
        self.0[0].load(Ordering::Relaxed)
    }

    pub fn throttles(&self) -> u64 {
        self.0[1].load(Ordering::Relaxed)
    }
}

impl Intercept for CallCounts {
    fn name(&self) -> &'static str {
        "CallCounts"
    }

    fn read_after_attempt(
        &self,
        attempt: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let refusal = attempt.response().filter(|reply| !reply.status().is_success());
        let text = String::from_utf8_lossy(refusal.and_then(|reply| reply.body().bytes()).unwrap_or_default());
        self.0[0].fetch_add(1, Ordering::Relaxed);
        self.0[1]
            .fetch_add((text.contains("Throttl") || text.contains("RequestLimitExceeded")).into(), Ordering::Relaxed);
        Ok(())
    }
}
