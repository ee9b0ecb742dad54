//! Asks whether what a group launches still exists: each template, its version, and its image.
//!
//! Nothing is kept between reads, since the answer is wanted just before an instance is terminated.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::ImageState;

use super::clients::Clients;
use super::errors::{Failure, Named};
use super::{images, machines};
use crate::roll::drift::LaunchSource;
use crate::roll::fleet::Group;
use crate::roll::read::ReadError;
use crate::roll::world::Launchability;

pub async fn of(clients: &Clients, group: &Group) -> Result<Launchability, ReadError> {
    let Some(base) = &group.target.base else {
        return Ok(Launchability::Unlaunchable("its launch template does not exist".to_owned()));
    };
    // Where every listed type has a template or an image of its own, the base is never launched.
    let mut sources: BTreeSet<_> = group.instance_types.iter().flat_map(|it| group.target.sources_for(it)).collect();
    if sources.is_empty() {
        sources.extend(group.target.overrides.iter().map(|entry| &entry.source).chain([base]));
    }
    let mut verdict = Launchability::Launchable;
    for source in sources {
        match of_source(clients, group, source).await {
            Ok(Launchability::Launchable) => {}
            Ok(missing @ Launchability::Unlaunchable(_)) => return Ok(missing),
            Ok(unknown) => verdict = unknown,
            Err(failure) if failure.is_forbidden() => verdict = Launchability::Forbidden(failure.message().to_owned()),
            Err(failure) if failure.is_refusal() => verdict = Launchability::Unknown(failure.message().to_owned()),
            Err(failure) => return Err(failure.into()),
        }
    }
    Ok(verdict)
}

async fn of_source(clients: &Clients, group: &Group, source: &LaunchSource) -> Result<Launchability, Failure> {
    let image = match source {
        LaunchSource::Template { id, version, image } => {
            let Some(written) = images::of_version(clients, id, *version, false).await? else {
                return Ok(Launchability::Unlaunchable(format!(
                    "launch template {id} version {version} does not exist"
                )));
            };
            image.clone().or(written.image)
        }
        // AWS does not let a launch configuration be deleted while a group names it, so only its image can be gone.
        LaunchSource::Configuration { name } => {
            let request =
                clients.retrying.autoscaling.describe_launch_configurations().launch_configuration_names(name);
            let reply = request.send().await.named("autoscaling:DescribeLaunchConfigurations")?;
            reply.launch_configurations().iter().find_map(|found| found.image_id()).map(Into::into)
        }
    };
    // A template may leave the image to each override.
    let Some(image) = image.filter(|image| image.starts_with("ami-")) else { return Ok(Launchability::Launchable) };
    let why = match state_of(clients, &image).await {
        Ok(Some(ImageState::Available)) => return Ok(Launchability::Launchable),
        Ok(Some(state)) => format!("is {state}"),
        Err(failure) if failure.is_not_found() && knows_no_images(clients, group, &image).await => {
            return Ok(Launchability::Unknown("this AWS endpoint knows no images, not even those in use".to_owned()));
        }
        Err(failure) if !failure.code().starts_with("InvalidAMIID.") => return Err(failure),
        Ok(None) | Err(_) => "has been deregistered, disabled or unshared".to_owned(),
    };
    Ok(Launchability::Unlaunchable(format!("the image {image} of {source} {why}")))
}

async fn state_of(clients: &Clients, image: &str) -> Result<Option<ImageState>, Failure> {
    let reply = clients.retrying.ec2.describe_images().image_ids(image).send().await.named("ec2:DescribeImages")?;
    Ok(reply.images().first().map(|image| image.state().cloned().unwrap_or(ImageState::Available)))
}

/// An emulator of AWS knows only the images that were made in it, and calls all others not found. EC2 never says that
/// of an image that an instance still runs: it lists nothing instead. AWS's own endpoints are always believed.
async fn knows_no_images(clients: &Clients, group: &Group, denied: &str) -> bool {
    if clients.config.endpoint_url().is_none() {
        return false;
    } else if group.instances.live().any(|instance| group.target.is_run_by(instance)) {
        return true;
    }
    let sample = group.instances.live().take(1).map(|instance| instance.id.clone()).collect();
    match machines::images(clients, &sample).await.ok().and_then(|images| images.into_values().next()) {
        Some(other) if *other != *denied => state_of(clients, &other).await.is_err_and(|it| it.is_not_found()),
        _ => false,
    }
}
