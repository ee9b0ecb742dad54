//! Reads CloudWatch alarms, of metrics and composite ones.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_cloudwatch::types::{AlarmType, StateValue};

use super::clients::Clients;
use super::errors::{Failure, Named};
use crate::roll::alerts::AlertRead;

const NAMES_PER_CALL: usize = 100;

/// Only the state ALARM is bad. An alarm on errors has insufficient data for as long as there are none.
pub async fn read(clients: &Clients, names: &BTreeSet<String>) -> Result<AlertRead, Failure> {
    let mut is_firing = BTreeMap::new();
    for chunk in Vec::from_iter(names.iter().cloned()).chunks(NAMES_PER_CALL) {
        let request = clients.retrying.cloudwatch.describe_alarms().set_alarm_names(Some(chunk.to_vec()));
        // Unless it is asked for them, CloudWatch leaves composite alarms out.
        let request = request.alarm_types(AlarmType::MetricAlarm).alarm_types(AlarmType::CompositeAlarm);
        for page in request.into_paginator().send().try_collect().await.named("cloudwatch:DescribeAlarms")? {
            let of_metrics = page.metric_alarms().iter().map(|alarm| (alarm.alarm_name(), alarm.state_value()));
            let composite = page.composite_alarms().iter().map(|alarm| (alarm.alarm_name(), alarm.state_value()));
            let alarms = of_metrics.chain(composite);
            is_firing.extend(alarms.filter_map(|(name, state)| Some((name?.to_owned(), *state? == StateValue::Alarm))));
        }
    }
    let mut read = AlertRead::default();
    for name in names {
        match is_firing.get(name) {
            Some(true) => _ = read.firing.insert(format!("CloudWatch alarm {name}")),
            Some(false) => {}
            None => read.errors.push(format!("CloudWatch in {} has no alarm named \"{name}\"", clients.region)),
        }
    }
    Ok(read)
}
