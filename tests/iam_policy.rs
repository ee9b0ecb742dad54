//! The documented IAM policy allows every call in src/aws, and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// EC2 makes this call with our credentials, to resolve a template's image.
const ON_OUR_BEHALF: &str = "ssm:GetParameters";

/// Cargo runs a test in its package's folder. A path compiled in would be wrong when two checkouts share a build.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn the_policy_is_exactly_the_calls_that_are_made() {
    let files = fs::read_dir("src/aws").unwrap();
    let source: String = files.map(|file| read(file.unwrap().path())).collect();
    // Every reply passes through `named`, which takes the call's IAM name.
    let mut made: BTreeSet<&str> =
        source.split(".named(\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    let methods = source.replace('_', "");
    for call in made.iter().filter(|call| **call != "s3:ListBucket") {
        let method = format!(".{}()", call.split_once(':').unwrap().1.to_lowercase());
        assert!(methods.contains(&method), "no SDK method is named like {call}");
    }
    made.insert(ON_OUR_BEHALF);

    let policy: serde_json::Value = serde_json::from_str(&read("docs/iam-policy.json")).unwrap();
    let actions =
        policy["Statement"].as_array().unwrap().iter().flat_map(|statement| statement["Action"].as_array().unwrap());
    assert_eq!(actions.map(|action| action.as_str().unwrap()).collect::<BTreeSet<_>>(), made);
}
