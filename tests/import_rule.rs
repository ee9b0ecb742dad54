//! Which module may name which. docs/architecture.md gives the reasons.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const MAY_IMPORT: &[(&str, &[&str])] = &[
    ("roll", &[]),
    ("ports", &["roll"]),
    ("runner", &["roll", "ports"]),
    ("journal", &["roll", "ports"]),
    ("aws", &["roll", "ports"]),
    ("kubernetes", &["roll", "ports"]),
    ("prometheus", &["roll", "ports"]),
    ("shell", &["roll", "ports"]),
    ("sim", &["roll", "ports"]),
    ("contract", &["roll", "ports"]),
    ("config", &["roll"]),
    ("app", &["roll", "ports", "runner", "journal", "aws", "kubernetes", "prometheus", "shell", "sim", "config"]),
    ("daemon", &["roll", "ports", "runner", "journal", "aws", "kubernetes", "config", "app"]),
    ("cli", &["roll", "ports", "runner", "journal", "aws", "sim", "contract", "config", "app", "daemon"]),
];

/// The layers of the decider, from the top. Each may import only those after it.
const LAYERS: [&str; 17] = [
    "mod", "alerts", "roles", "retreat", "follow", "group", "queue", "order", "stop", "phases", "replan", "surge",
    "drain", "marks", "gates", "facts", "engine",
];

/// What the engine offers for acting. The layers that only look must not name any of it.
const ACTING: [&str; 6] = ["Ensured", "Step", "Driver", "Event", ".send(", "ensure_"];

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
    PathBuf::from("src")
}

/// Every file with its code, comments and test modules left out.
fn files(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    } else if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    vec![(
        path.to_owned(),
        text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
    )]
}

/// The first names after `prefix`, wherever a path starts with it: `a` and `c` for `prefix::{a::b, c}`.
fn names_after(code: &str, prefix: &str) -> BTreeSet<String> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let first_word = |text: &str| text.trim_start().chars().take_while(|c| is_word(*c)).collect::<String>();
    let starts = code.match_indices(prefix).filter(|(at, _)| !code[..*at].ends_with(|c| is_word(c) || c == ':'));
    let mut names = BTreeSet::new();
    for rest in starts.map(|(at, _)| &code[at + prefix.len()..]) {
        names.insert(first_word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

/// For each file or subfolder of a folder, the others that it names. `mod` stands for the folder's own mod.rs.
fn imports_within(folder: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let parts: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let names: BTreeSet<String> = parts.iter().map(|part| stem(part)).collect();
    let module = folder.strip_prefix(source()).unwrap().to_str().unwrap().replace('/', "::");
    let named_by = |part: &PathBuf| {
        let mut named = BTreeSet::new();
        for (file, code) in files(part) {
            named.extend(names_after(&code, &format!("crate::{module}::")));
            if stem(part) == "mod" {
                // Passing a name on is not using it.
                let own: String = code
                    .split_inclusive(';')
                    .filter(|item| !["pub use ", "pub(crate) use "].iter().any(|word| item.contains(word)))
                    .collect();
                named.extend(names_after(&own, "self::"));
                named.extend(names.iter().filter(|name| !names_after(&own, &format!("{name}::")).is_empty()).cloned());
            } else if file == *part || file == part.join("mod.rs") {
                named.extend(names_after(&code, "super::"));
            }
        }
        let holder = |name: String| if names.contains(&name) { name } else { "mod".to_owned() };
        (stem(part), named.into_iter().map(holder).filter(|name| *name != stem(part)).collect())
    };
    parts.iter().map(named_by).collect()
}

/// The names that are on a cycle, or lead to one.
fn entangled(mut imports: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    while let Some(leaf) = imports.iter().find(|(_, named)| named.is_empty()).map(|(name, _)| name.clone()) {
        imports.remove(&leaf);
        imports.values_mut().for_each(|named| _ = named.remove(&leaf));
    }
    imports
}

#[test]
fn no_folder_has_an_import_cycle() {
    let folders: BTreeSet<PathBuf> =
        files(&source()).iter().map(|(file, _)| file.parent().unwrap().to_owned()).collect();
    let cycles =
        folders.iter().filter(|folder| **folder != source()).map(|folder| (folder, entangled(imports_within(folder))));
    let cycles: Vec<_> = cycles.filter(|(_, left)| !left.is_empty()).collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn the_layers_of_the_decider_import_only_downwards() {
    let imports = imports_within(&source().join("roll/decide"));
    assert!(imports["phases"].contains("gates") && imports["mod"].contains("phases"), "imports are no longer found");
    let depth = |name: &str| LAYERS.iter().position(|layer| *layer == name).expect("a new layer needs a place");
    for (layer, named) in imports.iter().filter(|(layer, _)| *layer != "tests") {
        for other in named {
            assert!(depth(other) > depth(layer), "{layer} imports {other}, which is above it");
        }
    }
}

#[test]
fn gates_and_facts_never_act() {
    for (file, code) in ["gates", "facts"].iter().flat_map(|layer| files(&source().join("roll/decide").join(layer))) {
        assert_eq!(ACTING.iter().find(|sign| code.contains(**sign)), None, "in {}", file.display());
    }
}

#[test]
fn modules_import_only_what_they_may() {
    for entry in fs::read_dir(source()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()) {
        let name = entry.file_name().into_string().unwrap();
        let (_, allowed) = MAY_IMPORT.iter().find(|(module, _)| *module == name).expect("a new module needs a rule");
        for (file, code) in files(&entry.path()) {
            for imported in names_after(&code, "crate::") {
                assert!(
                    imported == name || allowed.contains(&&*imported),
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
