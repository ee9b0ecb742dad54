//! Where notices are sent. A Slack webhook's URL is its secret, so no URL is printed, quoted in an error or stored.

use super::document::Entry;
use super::error::SettingsError;

/// In a settings file, and in the daemon's.
pub const KEY: &str = "webhooks";

#[derive(Clone)]
pub struct Webhook {
    pub url: http::Uri,
    pub is_slack: bool,
}

impl Webhook {
    pub fn at(url: &str, is_slack: bool) -> Option<Self> {
        let url = url.trim().parse::<http::Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.map(|url| Self { url, is_slack })
    }

    /// `variable` reads the environment.
    pub(super) fn read(entry: &Entry<'_>, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, SettingsError> {
        entry.only(&["url", "urlEnv", "format"])?;
        let from_variable = entry.parse("urlEnv", |name| variable(name).ok_or("that variable is not set"))?;
        let is_slack = |text: &str| match text.to_lowercase().as_str() {
            format @ ("json" | "slack") => Ok(format == "slack"),
            _ => Err("give json or slack"),
        };
        let is_slack = entry.parse("format", is_slack)?.unwrap_or(false);
        let webhook = entry.string("url")?.or(from_variable).and_then(|url| Self::at(&url, is_slack));
        webhook.ok_or_else(|| entry.error("a webhook needs `url` or `urlEnv`, with an http or https URL"))
    }
}
