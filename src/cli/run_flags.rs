//! The flags of every command that runs a roll, which are for that run alone: why, and whom to tell.

use clap::Args;

use crate::app::failure::Failure;
use crate::config::{Layer, Settings, Webhook};
use crate::roll::instructions::{Override, Why};

#[derive(Args, Clone, Default)]
pub struct RunFlags {
    #[command(flatten)]
    why: Layer<Why>,
    #[command(flatten)]
    overriding: Layer<Override>,
    /// Send notices to this URL, as JSON [default: $NODEROLL_WEBHOOK]
    #[arg(long, value_name = "URL", help_heading = "Notices")]
    webhook: Vec<String>,
    /// Send notices to this Slack webhook [default: $NODEROLL_SLACK_WEBHOOK]
    #[arg(long, value_name = "URL", help_heading = "Notices")]
    slack_webhook: Vec<String>,
}

impl RunFlags {
    pub fn names_webhooks(&self) -> bool {
        !self.webhook.is_empty() || !self.slack_webhook.is_empty()
    }

    pub fn add_to(&self, mut settings: Settings) -> Result<Settings, Failure> {
        (settings.flags.why, settings.flags.overriding) = (self.why.clone(), self.overriding.clone());
        let kinds = [
            (&self.webhook, "--webhook", "NODEROLL_WEBHOOK", false),
            (&self.slack_webhook, "--slack-webhook", "NODEROLL_SLACK_WEBHOOK", true),
        ];
        for (given, flag, variable, is_slack) in kinds {
            let from_variable = std::env::var(variable).ok().filter(|url| given.is_empty() && !url.is_empty());
            for url in given.iter().chain(&from_variable) {
                let unusable = || Failure::usage(format!("{flag} and {variable} take an http or https URL"));
                settings.webhooks.push(Webhook::at(url, is_slack).ok_or_else(unusable)?);
            }
        }
        Ok(settings)
    }
}
