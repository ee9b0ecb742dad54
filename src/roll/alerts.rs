//! The user's own alerts, which gate a roll: Prometheus queries and CloudWatch alarms.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Timestamp;

/// What to ask, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct AlertSources {
    pub prometheus: Option<PrometheusUrl>,
    pub token_file: Option<PathBuf>,
    pub queries: BTreeSet<String>,
    pub alarms: BTreeSet<String>,
}

/// One look at every source. One that fails does not hide what another says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlertRead {
    /// Each in words that are the same at every look, for as long as it fires.
    pub firing: BTreeSet<String>,
    /// Why a source gave no answer. Nothing may be concluded of that one.
    pub errors: Vec<String>,
}

/// The latest look of a runner.
#[derive(Clone, Debug)]
pub struct WatchedAlerts {
    pub read: AlertRead,
    pub asked: Timestamp,
    pub answered: Timestamp,
    /// Since when every look has had every answer.
    pub readable_since: Option<Timestamp>,
}

/// A user, a password or a query string may be a credential, so only the rest is ever serialised or shown.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PrometheusUrl {
    address: String,
    has_credentials: bool,
    /// Absent once it has been through the journal.
    #[serde(skip)]
    given: Option<String>,
}

impl PrometheusUrl {
    /// `None` if it had credentials, and they have to be given again.
    pub fn whole(&self) -> Option<&str> {
        self.given.as_deref().or((!self.has_credentials).then_some(&self.address))
    }
}

impl FromStr for PrometheusUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice = "give an http or https URL, such as http://prometheus:9090, with any password percent-encoded";
        let url: http::Uri = text.trim().parse().map_err(|_| advice)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(advice.to_owned());
        };
        // A raw `/`, `?` or `#` in a password ends the authority early, and part of it would pass for the host.
        if text.matches('@').count() != authority.as_str().matches('@').count() {
            return Err(advice.to_owned());
        }
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        Ok(Self {
            address: format!("{scheme}://{host}{}", url.path().trim_end_matches('/')),
            has_credentials: text.contains(['@', '?']),
            given: Some(text.trim().to_owned()),
        })
    }
}

impl PartialEq for PrometheusUrl {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl fmt::Display for PrometheusUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl fmt::Debug for PrometheusUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_used_and_never_stored_or_shown() {
        for text in ["https://ann:s3cret@prom:9090/base/", "https://prom:9090/base?key=s3cret"] {
            let url: PrometheusUrl = text.parse().unwrap();
            let stored = serde_json::to_string(&url).unwrap();
            assert_eq!((url.whole(), &*url.to_string()), (Some(text), "https://prom:9090/base"));
            assert!(!format!("{stored}{url:?}").contains("s3cret"), "{stored}");
            assert_eq!(serde_json::from_str::<PrometheusUrl>(&stored).unwrap().whole(), None);
        }
        let stored = serde_json::to_string(&"http://prom".parse::<PrometheusUrl>().unwrap()).unwrap();
        assert_eq!(serde_json::from_str::<PrometheusUrl>(&stored).unwrap().whole(), Some("http://prom"));
    }

    #[test]
    fn a_url_whose_password_could_pass_for_its_host_is_refused() {
        for text in ["prom:9090", "ftp://prom", "http://ann:12/34@prom", "http://ann:1?2@prom", "http://ann:1#2@prom"] {
            assert!(text.parse::<PrometheusUrl>().is_err(), "{text}");
        }
    }
}
