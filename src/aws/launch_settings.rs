//! Reads every setting of a launch template version or a launch configuration, and the details of images.
//!
//! The settings are taken from the reply's XML and not from the SDK's types. So one that AWS has added since this was
//! built still counts, and two versions are never called identical for a difference that the SDK does not know.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use aws_sdk_ec2::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use futures::{StreamExt, TryStreamExt, stream};
use roxmltree::{Document, Node};
use sha2::{Digest, Sha256};

use super::clients::{CALLS_AT_ONCE, Clients};
use super::errors::{Failure, Named};
use crate::roll::changes::{IMAGE, INSTANCE_TYPE, USER_DATA};
use crate::roll::drift::LaunchSource;
use crate::roll::image::ImageDetails;
use crate::roll::read::ReadError;
use crate::roll::world::{CloudScope, CloudView, LaunchSettings};

/// What tells the items of a list apart, so that their order does not count.
const ITEM_KEYS: [&str; 4] = ["deviceName", "key", "resourceType", "deviceIndex"];
/// What a launch configuration says of itself, and not of its instances.
const NOT_SETTINGS: [&str; 3] = ["launchConfigurationName", "launchConfigurationARN", "createdTime"];

/// An image that could not be described is asked for again after this long.
const UNKNOWN_KEPT: Duration = Duration::from_mins(5);

/// Neither a version nor an image ever changes, so each is read once.
#[derive(Default)]
pub struct KnownLaunches {
    settings: RefCell<BTreeMap<LaunchSource, LaunchSettings>>,
    images: RefCell<BTreeMap<String, (Instant, Option<ImageDetails>)>>,
}

impl KnownLaunches {
    /// What is gone or forbidden is left unknown, since a roll can do without it.
    pub async fn add_to(
        &self,
        clients: &Clients,
        CloudScope { launch_settings: sources, images: others, .. }: &CloudScope,
        view: &mut CloudView,
    ) -> Result<(), ReadError> {
        if sources.is_empty() && others.is_empty() {
            return Ok(());
        }
        let settings = stream::iter(sources)
            .map(async |source| Ok::<_, Failure>((source.clone(), self.settings(clients, source).await?)));
        view.launch_settings = settings.buffered(CALLS_AT_ONCE).try_collect().await?;
        let written =
            view.launch_settings.values().flatten().filter_map(|settings| settings.get(IMAGE).map(String::as_str));
        let resolved = sources.iter().filter_map(|source| match source {
            LaunchSource::Template { image, .. } => image.as_deref(),
            LaunchSource::Configuration { .. } => None,
        });
        let images: BTreeSet<&str> = written.chain(resolved).chain(view.images.values().map(|id| &**id)).collect();
        for id in images.into_iter().chain(others.iter().map(String::as_str)).filter(|id| id.starts_with("ami-")) {
            view.image_details.extend(self.image(clients, id).await.map(|details| (id.to_owned(), details)));
        }
        Ok(())
    }

    async fn settings(&self, clients: &Clients, source: &LaunchSource) -> Result<Option<LaunchSettings>, Failure> {
        if let Some(known) = self.settings.borrow().get(source) {
            return Ok(Some(known.clone()));
        }
        let reply = Reply::default();
        let (sent, element) = match source {
            LaunchSource::Template { id, version, .. } => {
                let request = clients.retrying.ec2.describe_launch_template_versions().launch_template_id(&**id);
                let sent = request.versions(version.to_string()).customize().interceptor(reply.clone()).send().await;
                (sent.named("ec2:DescribeLaunchTemplateVersions").map(drop), "launchTemplateData")
            }
            LaunchSource::Configuration { name } => {
                let request =
                    clients.retrying.autoscaling.describe_launch_configurations().launch_configuration_names(name);
                let sent = request.customize().interceptor(reply.clone()).send().await;
                (sent.named("autoscaling:DescribeLaunchConfigurations").map(drop), "member")
            }
        };
        let settings = match sent {
            Err(failure) if failure.is_passing() => return Err(failure),
            Err(_) => None,
            Ok(()) => settings_in(&reply.0.lock().unwrap_or_else(PoisonError::into_inner), element),
        };
        self.settings.borrow_mut().extend(settings.clone().map(|settings| (source.clone(), settings)));
        Ok(settings)
    }

    async fn image(&self, clients: &Clients, id: &str) -> Option<ImageDetails> {
        if let Some((read, known)) = self.images.borrow().get(id)
            && (known.is_some() || read.elapsed() < UNKNOWN_KEPT)
        {
            return known.clone();
        }
        let reply = clients.retrying.ec2.describe_images().image_ids(id).send().await.named("ec2:DescribeImages");
        let image = match reply {
            Err(failure) if failure.is_passing() => return None,
            reply => reply.ok().and_then(|reply| reply.images?.pop()),
        };
        let details = image.map(|image| ImageDetails {
            region: clients.region.clone(),
            name: image.name,
            owner: image.image_owner_alias.filter(|alias| alias == "amazon").or(image.owner_id),
            // Within a region, the source may as well be the base that the image was built on.
            copy_of: image.source_image_id.filter(|_| image.source_image_region.is_some_and(|it| it != clients.region)),
        });
        self.images.borrow_mut().insert(id.to_owned(), (Instant::now(), details.clone()));
        details
    }
}

/// Keeps the body of a call's last reply.
#[derive(Clone, Default)]
struct Reply(Arc<Mutex<String>>);

/// The body holds user data.
impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Intercept for Reply {
    fn name(&self) -> &'static str {
        "Reply"
    }

    fn read_after_attempt(
        &self,
        attempt: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let body = attempt.response().and_then(|reply| reply.body().bytes()).unwrap_or_default();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = String::from_utf8_lossy(body).into_owned();
        Ok(())
    }
}

/// The settings in the first element of this name.
fn settings_in(xml: &str, element: &str) -> Option<LaunchSettings> {
    let (document, mut settings) = (Document::parse(xml).ok()?, LaunchSettings::new());
    let root = document.descendants().find(|node| node.tag_name().name() == element)?;
    for child in children(root).filter(|child| !NOT_SETTINGS.contains(&name_of(*child).as_str())) {
        let name = name_of(child);
        let name = match name.as_str() {
            "imageId" => IMAGE,
            "instanceType" => INSTANCE_TYPE,
            "userData" => USER_DATA,
            "blockDeviceMappingSet" | "blockDeviceMappings" => "volume",
            "tagSpecificationSet" => "tags of",
            other => other,
        };
        add(&mut settings, name.to_owned(), child);
    }
    settings.entry(USER_DATA.to_owned()).and_modify(|text| *text = hex::encode(Sha256::digest(&text)));
    Some(settings)
}

/// Adds each value below the element, under a name such as `volume /dev/xvda ebs volumeSize`.
fn add(settings: &mut LaunchSettings, name: String, element: Node<'_, '_>) {
    let is_item = |child: &Node<'_, '_>| matches!(child.tag_name().name(), "item" | "member");
    let (words, parts): (Vec<_>, Vec<_>) = children(element).partition(|it| is_item(it) && children(*it).count() == 0);
    let words: BTreeSet<&str> = words.iter().chain([&element]).filter_map(|it| it.text()).map(str::trim).collect();
    let words = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(", ");
    for (place, part) in parts.into_iter().enumerate() {
        let key = || children(part).find(|field| ITEM_KEYS.contains(&name_of(*field).as_str()))?.text();
        let step = if is_item(&part) { key().map_or_else(|| place.to_string(), str::to_owned) } else { name_of(part) };
        add(settings, format!("{name} {step}"), part);
    }
    // Two items may share a key, as network cards do, and then neither may hide the other.
    if !words.is_empty() {
        settings.entry(name).and_modify(|known| *known += &format!(", {words}")).or_insert(words);
    }
}

fn children<'a, 'input>(element: Node<'a, 'input>) -> impl Iterator<Item = Node<'a, 'input>> {
    element.children().filter(Node::is_element)
}

/// As EC2 spells it. Auto Scaling begins with a capital.
fn name_of(element: Node<'_, '_>) -> String {
    let mut letters = element.tag_name().name().chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(data: &str) -> LaunchSettings {
        let xml = format!("<r xmlns='urn:ec2'>\n <launchTemplateData>\n{data}</launchTemplateData></r>");
        settings_in(&xml, "launchTemplateData").unwrap()
    }

    #[test]
    fn a_setting_that_the_sdk_does_not_know_counts_and_user_data_is_only_a_digest() {
        let read =
            settings("<imageId>ami-1</imageId><userData>czNjcmV0</userData><warpDrive><on>true</on></warpDrive>");
        assert_eq!((&*read[IMAGE], &*read["warpDrive on"], read[USER_DATA].len()), ("ami-1", "true", 64));
        assert_eq!(read.len(), 3);
    }

    #[test]
    fn the_order_of_a_list_does_not_count() {
        let volume = |name, size| {
            format!("<item><deviceName>{name}</deviceName><ebs><volumeSize>{size}</volumeSize></ebs></item>")
        };
        let with = |volumes: [String; 2], [one, other]: [&str; 2]| {
            settings(&format!(
                "<blockDeviceMappingSet>{}</blockDeviceMappingSet>\
                 <securityGroupIdSet><item>{one}</item><item>{other}</item></securityGroupIdSet>",
                volumes.concat()
            ))
        };
        let read = with([volume("/dev/a", 8), volume("/dev/b", 9)], ["sg-1", "sg-2"]);
        assert_eq!(read, with([volume("/dev/b", 9), volume("/dev/a", 8)], ["sg-2", "sg-1"]));
        assert_ne!(read, with([volume("/dev/a", 9), volume("/dev/b", 8)], ["sg-1", "sg-2"]));
        assert_eq!((&*read["volume /dev/b ebs volumeSize"], &*read["securityGroupIdSet"]), ("9", "sg-1, sg-2"));
    }
}
