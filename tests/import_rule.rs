//! Which module may name which. docs/architecture.md gives the reasons.

use std::fs;
use std::path::{Path, PathBuf};

const MAY_IMPORT: &[(&str, &[&str])] = &[
    ("roll", &[]),
    ("ports", &["roll"]),
    ("runner", &["roll", "ports"]),
    ("journal", &["roll", "ports"]),
    ("aws", &["roll", "ports"]),
    ("kubernetes", &["roll", "ports"]),
    ("shell", &["roll", "ports"]),
    ("sim", &["roll", "ports"]),
    ("config", &["roll"]),
    ("app", &["roll", "ports", "runner", "journal", "aws", "kubernetes", "shell", "sim", "config"]),
    ("daemon", &["roll", "ports", "runner", "journal", "aws", "kubernetes", "config", "app"]),
    ("cli", &["roll", "ports", "runner", "journal", "aws", "sim", "config", "app", "daemon"]),
];

const IMPURE: [&str; 17] = [
    "tokio",
    "futures",
    "async ",
    "aws_",
    "kube::",
    "k8s_openapi",
    "sled",
    "tracing",
    "fastrand",
    "getrandom",
    "::now(",
    "HashMap",
    "HashSet",
    "std::fs",
    "std::io",
    "std::env",
    "println!",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Every file with its code, comments and test modules left out.
fn files(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    } else if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    vec![(
        path.to_owned(),
        text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
    )]
}

#[test]
fn modules_import_only_what_they_may() {
    for entry in fs::read_dir(source()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()) {
        let name = entry.file_name().into_string().unwrap();
        let (_, allowed) = MAY_IMPORT.iter().find(|(module, _)| *module == name).expect("a new module needs a rule");
        for (file, code) in files(&entry.path()) {
            for rest in code.split("crate::").skip(1) {
                let imported = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(
                    imported == name || allowed.contains(&imported),
                    "{} imports crate::{imported}",
                    file.display()
                );
            }
            let leaves_module = code.contains("super::super")
                || (file == entry.path().join("mod.rs") && code.contains("\nuse super::"));
            assert!(!leaves_module, "{} reaches out through `super`", file.display());
        }
    }
}

#[test]
fn the_core_has_no_io_clock_or_randomness() {
    let core = files(&source().join("roll"));
    assert!(core.len() > 20);
    for (file, code) in core {
        assert_eq!(IMPURE.iter().find(|sign| code.contains(**sign)), None, "in {}", file.display());
    }
}
