//! Prometheus metrics. Counters grow with events; gauges are read off the controllers' views at each scrape.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use super::handle::{ClusterHandle, HoldKind};
use crate::roll::event::{Entry, Event, State};
use crate::roll::state::{Roll, Status};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    halts: Family<Labels, Counter>,
    retreats: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    reloaded: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(1.0, 2.0, 14))) as fn() -> Histogram);
        let metrics =
            Self { halts: Family::default(), retreats: Family::default(), durations, reloaded: Gauge::default() };
        metrics.note_reload(true);
        metrics
    }
}

impl Metrics {
    pub fn note_reload(&self, succeeded: bool) {
        self.reloaded.set(succeeded.into());
    }

    pub fn observe(&self, roll: &Roll, entry: &Entry) {
        let labels = |name, value: String| vec![("cluster", roll.spec.cluster.to_string()), (name, value)];
        match &entry.event {
            Event::Halted(halt) => {
                let cause = serde_json::json!(halt.cause).as_str().unwrap_or_default().to_owned();
                self.halts.get_or_create(&labels("reason", cause)).inc();
            }
            Event::RetreatBegan { .. } => {
                self.retreats.get_or_create(&vec![("cluster", roll.spec.cluster.to_string())]).inc();
            }
            Event::Transition { instance, from, .. } => {
                let steps = roll.updates.get(instance).into_iter().flat_map(|update| &update.timeline);
                if let Some((_, since)) = steps.rev().find(|(state, _)| state == from) {
                    self.durations
                        .get_or_create(&labels("state", from.to_string()))
                        .observe(entry.at.duration_since(*since).as_secs_f64());
                }
            }
            _ => {}
        }
    }

    pub fn text(&self, handles: &[Arc<ClusterHandle>]) -> String {
        let mut registry = Registry::with_prefix("noderoll");
        registry.register("halts", "Halts, by reason", self.halts.clone());
        registry.register("retreats", "Retreats from an image that failed its proof", self.retreats.clone());
        registry.register(
            "state_duration_seconds",
            "Time that updates spent in each state once they began",
            self.durations.clone(),
        );
        registry.register("settings_valid", "Whether the last reload succeeded", self.reloaded.clone());
        let [calls, throttles] =
            [("aws_calls", "Attempts at AWS calls"), ("aws_throttles", "Attempts that AWS throttled")].map(
                |(name, help)| {
                    let family = Family::<Labels, Counter>::default();
                    registry.register(name, help, family.clone());
                    family
                },
            );
        let [stale, updates, status, progress, checked, up, frozen, held_back, retreated] = [
            ("stale_instances", "Instances that need replacing"),
            ("updates", "Updates of the latest roll, by state"),
            ("roll_status", "1 for the latest roll's status"),
            ("last_event_timestamp_seconds", "When the latest roll last recorded an event"),
            ("drift_checked_timestamp_seconds", "When drift was last read"),
            ("cluster_up", "Whether the daemon can read and roll the cluster"),
            ("frozen", "Whether a freeze is in force"),
            ("held_back", "1 for what keeps the daemon from rolling"),
            ("roll_retreated", "Whether the latest roll is retreating, or is halted after a retreat"),
        ]
        .map(|(name, help)| {
            let family = Family::<Labels, Gauge>::default();
            registry.register(name, help, family.clone());
            family
        });
        for handle in handles {
            let view = handle.view.borrow().clone();
            let cluster = vec![("cluster", view.name.to_string())];
            let with = |name, value: &dyn ToString| [cluster.clone(), vec![(name, value.to_string())]].concat();
            calls.get_or_create(&cluster).inc_by(handle.counts.calls());
            throttles.get_or_create(&cluster).inc_by(handle.counts.throttles());
            // Without a first sample of zero, `increase` would miss the first retreat.
            self.retreats.get_or_create(&cluster).inc_by(0);
            // A follower's figures would only be old copies of the leader's.
            if view.leader.is_some() {
                continue;
            }
            up.get_or_create(&cluster).set((view.is_ready && view.error.is_none()).into());
            frozen.get_or_create(&cluster).set((!view.freezes.is_empty()).into());
            for kind in HoldKind::iter() {
                held_back.get_or_create(&with("reason", &kind)).set((view.held_back_by == Some(kind)).into());
            }
            if let Some(drift) = &view.drift {
                checked.get_or_create(&cluster).set(drift.checked.as_second());
                drift
                    .groups
                    .iter()
                    .for_each(|group| _ = stale.get_or_create(&with("group", &group.name)).set(group.stale.into()));
            }
            let Some(report) = view.report.as_ref().map(|snapshot| &snapshot.report) else { continue };
            progress.get_or_create(&cluster).set(report.last_event.as_second());
            let has_stopped = report.has_retreated && report.status == Status::Halted;
            retreated.get_or_create(&cluster).set((report.retreat.is_some() || has_stopped).into());
            for state in State::ALL {
                updates
                    .get_or_create(&with("state", &state))
                    .set(report.updates.iter().filter(|update| update.state == state).count() as i64);
            }
            Status::ALL
                .iter()
                .for_each(|one| _ = status.get_or_create(&with("status", one)).set((*one == report.status).into()));
        }
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
