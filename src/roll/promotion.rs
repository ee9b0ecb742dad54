//! Promotion: a cluster takes an image only once each of its upstreams, such as staging, has run it for long enough.

use std::collections::BTreeMap;
use std::fmt;

use super::drift::Target;
use super::ids::{ClusterName, GroupName};
use super::image::Image;
use super::text::list;
use super::time::{Duration, Timestamp, after, format_duration, format_time};

/// What a cluster's roll would bring.
#[derive(Clone)]
pub struct Candidate {
    pub targets: BTreeMap<GroupName, Target>,
    pub images: Vec<Image>,
    /// When these targets were first seen.
    pub since: Timestamp,
}

/// What an upstream's controller publishes with each look for drift.
pub struct UpstreamLook {
    pub began: Timestamp,
    pub next_due: Timestamp,
    /// The error is why it vouches for nothing, as a clause.
    pub found: Result<Upstream, String>,
}

/// What one look at an upstream has found.
#[derive(Debug, Default)]
pub struct Upstream {
    pub stale_groups: Vec<GroupName>,
    /// The images of its working instances, each with since when it has run there.
    pub running: Vec<(Image, Timestamp)>,
    /// What its groups would launch now.
    pub targets: Vec<Image>,
    /// Those from which one of its groups has retreated, and that have not worked there since.
    pub rejected: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub image: String,
    pub upstream: ClusterName,
    /// Another id, if the upstream is in another region.
    pub upstream_image: String,
    pub since: Timestamp,
}

/// Why there is no evidence yet, as a sentence.
#[derive(Debug, PartialEq)]
pub enum Awaited {
    /// Only time has to pass.
    Delay(String),
    Upstream(String),
    /// It will not come by itself.
    Person(String),
}

impl Upstream {
    /// Of the things that are missing, it names the one that is the least likely to come by itself.
    pub fn evidence(
        &self,
        name: &ClusterName,
        images: &[Image],
        delay: Duration,
        now: Timestamp,
    ) -> Result<Vec<Evidence>, Awaited> {
        images.iter().try_for_each(|image| self.require_on_its_way(name, image)).map_err(Awaited::Person)?;
        if !self.stale_groups.is_empty() {
            let stale = list(&self.stale_groups);
            return Err(Awaited::Upstream(format!("{name} must be rolled first: it has stale instances in {stale}")));
        }
        let evidence = images.iter().map(|image| {
            let (theirs, since) = self.first_to_run(image).ok_or_else(|| {
                Awaited::Person(format!("{name} launches {image}, but has no working instance that runs it"))
            })?;
            let upstream_image = theirs.to_string();
            Ok(Evidence { image: image.to_string(), upstream: name.clone(), upstream_image, since: *since })
        });
        let evidence: Vec<Evidence> = evidence.collect::<Result<_, _>>()?;
        match evidence.iter().max_by_key(|it| it.since).filter(|latest| now < after(latest.since, delay)) {
            Some(latest) => Err(Awaited::Delay(format!(
                "{latest}; the afterDelay of {} ends at {}",
                format_duration(delay),
                format_time(after(latest.since, delay))
            ))),
            None => Ok(evidence),
        }
    }

    fn first_to_run(&self, image: &Image) -> Option<&(Image, Timestamp)> {
        self.running.iter().filter(|(theirs, _)| theirs.is_same(image)).min_by_key(|(_, since)| since)
    }

    fn require_on_its_way(&self, name: &ClusterName, image: &Image) -> Result<(), String> {
        let by_hand = "or roll this cluster by hand";
        if self.rejected.iter().any(|theirs| theirs.is_same(image)) {
            return Err(format!(
                "{name} has retreated from {image}; change the image, let a new roll complete on it there, {by_hand}"
            ));
        } else if self.targets.iter().any(|theirs| theirs.is_same(image)) {
            return Ok(());
        }
        let is_described = self.targets.iter().chain([image]).all(|image| image.details.is_some());
        let hint =
            if is_described { "" } else { ". To tell a copy in another region, noderoll needs ec2:DescribeImages" };
        let theirs = list(&self.targets);
        Err(format!("{name} will never run {image}, since it launches {theirs}; give it that image, {by_hand}{hint}"))
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { image, upstream, upstream_image, since } = self;
        let alias = if upstream_image == image { String::new() } else { format!(", as {upstream_image},") };
        write!(f, "{upstream} has run {image}{alias} since {}", format_time(*since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(ids: &str) -> Vec<Image> {
        ids.split_whitespace().map(|id| Image { id: id.to_owned(), details: None }).collect()
    }

    #[test]
    fn every_image_must_have_run_for_the_delay_and_what_is_missing_is_named() {
        let hour = |nth: i64| Timestamp::from_second(nth * 3600).unwrap();
        let mut upstream = Upstream {
            running: images("a a b").into_iter().zip([hour(5), hour(1), hour(3)]).collect(),
            targets: images("a b empty bad"),
            rejected: images("bad"),
            ..Upstream::default()
        };
        let ask = |upstream: &Upstream, ids, now| {
            let answer = upstream.evidence(&"staging".into(), &images(ids), Duration::from_hours(2), hour(now));
            format!(
                "{:?}",
                answer.map(|evidence| Vec::from_iter(evidence.iter().map(|it| it.since.as_second() / 3600)))
            )
        };
        for (ids, now, expected) in [
            ("a", 3, "Ok([1])"),
            ("a b", 5, "Ok([1, 3])"),
            (
                "a b",
                4,
                "Delay(\"staging has run b since 1970-01-01 03:00:00 UTC; the afterDelay of 2h0m0s ends at 1970-01-01 05",
            ),
            ("a other", 9, "will never run other, since it launches a, b"),
            ("a empty", 9, "no working instance"),
            ("a bad", 9, "has retreated from bad"),
        ] {
            assert!(ask(&upstream, ids, now).contains(expected), "{}", ask(&upstream, ids, now));
        }
        upstream.stale_groups.push("nodes".into());
        assert!(ask(&upstream, "a", 9).contains("must be rolled first"));
    }
}
