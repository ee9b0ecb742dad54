//! What works in the AWS CLI and not in the SDK, with the way round. The SDK ignores these settings, and its errors
//! then say nothing of them.

use aws_config::SdkConfig;
use aws_config::profile::{self, Profile, ProfileSet};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};

/// Where the profile needs an MFA code, a failure to get credentials says so.
pub async fn explaining_mfa(config: SdkConfig, profile: Option<&str>) -> SdkConfig {
    let Some((advice, provider)) = mfa_advice(profile).await.zip(config.credentials_provider()) else { return config };
    let explaining = provide_credentials_fn(move || {
        let (advice, provider) = (advice.clone(), provider.clone());
        async move { provider.provide_credentials().await.map_err(|_| CredentialsError::provider_error(advice)) }
    });
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(explaining)).build()
}

/// The code may be needed by the profile, or by one that it is based on.
async fn mfa_advice(profile: Option<&str>) -> Option<String> {
    let (files, environment, paths) = Default::default();
    let profiles =
        profile::load(&files, &environment, &paths, profile.map(|name| name.to_owned().into())).await.ok()?;
    let name = profiles.selected_profile();
    lineage(&profiles).any(|profile| profile.get("mfa_serial").is_some()).then(|| {
        format!(
            "the profile {name} needs an MFA code, and noderoll cannot ask for one. Run \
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
