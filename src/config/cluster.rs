//! What the daemon's settings say about one cluster.

use super::settings::Settings;
use super::window::Window;
use crate::roll::freeze::Freeze;
use crate::roll::ids::ClusterName;
use crate::roll::time::{Duration, Timestamp};

#[derive(Clone)]
pub struct ClusterSettings {
    pub name: ClusterName,
    pub auto: bool,
    /// When the daemon may roll by itself. With no window, it may at any time.
    pub windows: Vec<Window>,
    /// Its own, and those for every cluster.
    pub freezes: Vec<Freeze>,
    /// Its upstreams, which must have run an image for `after_delay` before the daemon rolls to it.
    pub after: Vec<ClusterName>,
    pub after_delay: Duration,
    /// The length of the longest chain of upstreams before it.
    pub stage: u32,
    /// Another cluster comes after it.
    pub is_upstream: bool,
    pub drift_interval: Duration,
    pub upgrades: Option<Upgrades>,
    pub settings: Settings,
}

#[derive(Clone)]
pub struct Upgrades {
    pub namespace: Option<String>,
    pub allow_scripts: bool,
}

impl ClusterSettings {
    /// When the next window opens. While one is open, this is `now` or earlier.
    pub fn next_opening(&self, now: Timestamp) -> Timestamp {
        let openings = self.windows.iter().map(|window| window.opening(now).unwrap_or(Timestamp::MAX));
        openings.min().unwrap_or(now)
    }

    /// When the next of the dated freezes begins.
    pub fn next_freeze(&self, now: Timestamp) -> Option<Timestamp> {
        self.freezes.iter().map(|freeze| freeze.since).filter(|since| *since > now).min()
    }

    /// When no window is open any more. None if there are none, or if one runs into the next for as far as this looks.
    pub fn next_closing(&self, now: Timestamp) -> Option<Timestamp> {
        const WINDOWS_FOLLOWED: usize = 4;
        let end_of_those_open = |at: &Timestamp| self.windows.iter().filter_map(|window| window.closing(*at)).max();
        let ends = Vec::from_iter(std::iter::successors(Some(now), end_of_those_open).take(WINDOWS_FOLLOWED + 1));
        ends.last().copied().filter(|_| !self.windows.is_empty() && ends.len() <= WINDOWS_FOLLOWED)
    }
}
