//! What works in the AWS CLI and not in the SDK, with the way round. The SDK ignores these settings, and its errors
//! then say nothing of them.

use aws_config::profile::{self, Profile, ProfileSet};

/// For credentials that were refused, if their profile, or one that it is based on, needs an MFA code.
pub async fn mfa_advice(profile: Option<&str>) -> Option<String> {
    let (files, environment, paths) = Default::default();
    let profiles =
        profile::load(&files, &environment, &paths, profile.map(|name| name.to_owned().into())).await.ok()?;
    let name = profiles.selected_profile();
    lineage(&profiles).any(|profile| profile.get("mfa_serial").is_some()).then(|| {
        format!(
            "The profile {name} needs an MFA code, and noderoll cannot ask for one. Run \
             `eval \"$(aws configure export-credentials --profile {name} --format env)\"`, and then noderoll with no profile"
        )
    })
}

/// A profile may name itself as its source.
fn lineage(profiles: &ProfileSet) -> impl Iterator<Item = &Profile> {
    let source_of = |profile: &&Profile| profiles.get_profile(profile.get("source_profile")?);
    std::iter::successors(profiles.get_profile(profiles.selected_profile()), source_of)
        .take(profiles.profiles().count())
}

/// For a connection that failed.
pub fn ca_bundle_advice() -> Option<&'static str> {
    let is_ignored = std::env::var_os("AWS_CA_BUNDLE").is_some() && std::env::var_os("SSL_CERT_FILE").is_none();
    is_ignored.then_some("noderoll does not read AWS_CA_BUNDLE, so name that file in SSL_CERT_FILE too")
}
