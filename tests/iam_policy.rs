//! The documented IAM policy allows every call that a roll makes, and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// EC2 makes the first with our credentials, to resolve a template's image. S3 makes the others, under SSE-KMS.
const ON_OUR_BEHALF: [&str; 3] = ["ssm:GetParameters", "kms:Decrypt", "kms:GenerateDataKey"];
/// Only `check-aws` uses this file.
const SCRATCH: &str = "src/aws/scratch.rs";

/// Cargo runs a test in its package's folder. A path compiled in would be wrong when two checkouts share a build.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn calls_in(source: &str) -> BTreeSet<String> {
    // Every reply passes through `named`, which takes the call's IAM name.
    let made: BTreeSet<String> =
        source.split(".named(\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect();
    let methods = source.replace('_', "");
    for call in made.iter().filter(|call| **call != "s3:ListBucket") {
        let method = format!(".{}()", call.split_once(':').unwrap().1.to_lowercase());
        assert!(methods.contains(&method), "no SDK method is named like {call}");
    }
    made
}

fn allowed_by(path: &str) -> BTreeSet<String> {
    let policy: serde_json::Value = serde_json::from_str(&read(path)).unwrap();
    let actions =
        policy["Statement"].as_array().unwrap().iter().flat_map(|statement| statement["Action"].as_array().unwrap());
    actions.map(|action| action.as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_policy_is_exactly_the_calls_that_are_made() {
    let files = fs::read_dir("src/aws").unwrap().map(|file| file.unwrap().path());
    let mut made = calls_in(&files.filter(|path| path != SCRATCH).map(read).collect::<String>());
    made.extend(ON_OUR_BEHALF.map(str::to_owned));
    assert_eq!(allowed_by("docs/iam-policy.json"), made);
}

#[test]
fn a_second_policy_has_what_check_aws_needs_besides() {
    let allowed = &allowed_by("docs/iam-policy.json") | &allowed_by("docs/iam-policy-check.json");
    assert_eq!(&calls_in(&read(SCRATCH)) - &allowed, BTreeSet::new());
}

#[test]
fn the_policies_name_no_partition() {
    assert!(!["docs/iam-policy.json", "docs/iam-policy-check.json"].map(read).concat().contains("arn:aws"));
}
