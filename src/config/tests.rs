//! Files as people save them, and which setting wins.

use clap::Parser;

use super::*;
use crate::roll::fleet::Role;
use crate::roll::hooks::{Hook, Script};
use crate::roll::strategy::{Amount, Budget, OnDrainTimeout, Rules, Strategy, SurgeBy};
use crate::roll::time::Duration;

fn load(files: &[&str], flags: &str) -> Result<Settings, String> {
    let mut settings = Settings::new(Flags::parse_from([""].into_iter().chain(flags.split_whitespace())));
    for file in files {
        settings.add_file("prod", "dir/f.yaml", file.as_bytes()).map_err(|error| error.0)?;
    }
    Ok(settings)
}

fn strategy(files: &[&str], flags: &str) -> Strategy {
    load(files, flags).unwrap().strategy(&Strategy::default()).unwrap()
}

fn refusal(file: &str) -> String {
    load(&[file], "").err().unwrap_or_else(|| panic!("accepted: {file:.200}"))
}

const OWN: &str =
    "maxSurge: 25%\nsettle: 30s\ninstanceGroupRoles: [node]\ngroups:\n  gpu:\n    surgeBy: grow\n    maxSurge: 2\n";

const KOPS: &str = "\
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: prod}
spec:
  rollingUpdate: {maxSurge: 3, maxUnavailable: 10%}
  subnets: [{name: a, zone: us-gov-west-1a}]
---
apiVersion: kops/v1alpha2
kind: InstanceGroup
metadata: {name: gpu, labels: {kops.k8s.io/cluster: prod}}
spec: {role: Node, rollingUpdate: {maxSurge: '1'}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: db}
spec: {role: Node, rollingUpdate: {drainAndTerminate: false}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: theirs, labels: {kops.k8s.io/cluster: staging}}
spec: {role: Node, rollingUpdate: {maxSurge: 9}}
";

const UPGRADE: &str = "\
apiVersion: upgrademgr.keikoproj.io/v1alpha1
kind: RollingUpgrade
metadata: {name: x, creationTimestamp: 2026-01-02T03:04:05Z}
spec:
  asgName: workers
  nodeIntervalSeconds: 300
  postDrainDelaySeconds: 90
  forceRefresh: true
  ignoreDrainFailures: true
  strategy: {mode: Lazy, type: uniformAcrossAzUpdate, maxUnavailable: 25%, drainTimeout: -1}
  readinessGates:
    - matchLabels: {version: 1.10, healthy: true}
  preDrain: {script: one}
  postDrain: {script: two, waitSeconds: '10', postWaitScript: three}
  postTerminate:
    script: |
      four
      five
status: {currentStatus: completed}
";

#[test]
fn a_file_means_what_the_flags_do_however_it_was_saved() {
    let clean = strategy(&[OWN], "");
    assert_eq!(clean.rules, strategy(&[], "--max-surge 25%").rules);
    assert_eq!((clean.settle, clean.groups["gpu"].surge_by), (Duration::from_secs(30), SurgeBy::Grow));
    let forms = [
        format!("\u{feff}{}", OWN.replace('\n', "\r\n")),
        format!("---\n# nothing\n---\n{}...\n---\n", OWN.replace('\n', " # why\n")),
        OWN.replace("maxSurge: 2\n", "maxSurge: \"2\"\n").replace("grow", "GROW").replace("[node]", "Node"),
        "x-g: &g {surgeBy: grow}\nmaxSurge: '25 %'\nsettle: 0m30s\ninstanceGroupRoles: node\nmaxAge:\ngroups: {gpu: {<<: *g, maxSurge: 2}}".into(),
        "{\n\t\"$schema\": \"x\", \"maxSurge\": \"25%\", \"settle\": \"30s\", \"instanceGroupRoles\": [\"node\"],\n\t\"groups\": {\"gpu\": {\"surgeBy\": \"grow\", \"maxSurge\": 2}}}".into(),
    ];
    for form in forms {
        assert_eq!(strategy(&[&form], ""), clean, "{form}");
        assert_eq!(load(&[&form], "").unwrap().selection().roles, [Role::Node].into());
    }
}

#[test]
fn flags_win_over_a_groups_settings_and_those_over_the_clusters() {
    let surges = |strategy: Strategy| (strategy.rules.max_surge, strategy.rules_of("gpu.prod", "gpu").max_surge);
    assert_eq!(surges(strategy(&[OWN, "maxSurge: 7"], "")), (Amount::Count(7), Amount::Count(2)));
    assert_eq!(surges(strategy(&[OWN], "--max-surge 4")), (Amount::Count(4), Amount::Count(4)));
    assert_eq!(strategy(&["beforeDrain: x"], "--before-drain=").rules.hooks.len(), 0);
    let selection = load(&[UPGRADE, "asg: other"], "--instance-group mine").unwrap().selection();
    assert_eq!((selection.asgs.len(), selection.instance_groups), (0, ["mine".into()].into()));
    assert_eq!(load(&["kubeconfig: k"], "").unwrap().access().kubeconfig, Some("dir/k".into()));
}

#[test]
fn in_kops_manifests_a_group_wins_field_by_field() {
    let (settings, strategy) = (load(&[KOPS], "").unwrap(), strategy(&[KOPS], ""));
    assert_eq!(strategy.rules.budget(Role::Node, 25), Budget { surge: 3, unavailable: 2 });
    assert_eq!(strategy.groups["gpu"].budget(Role::Node, 25), Budget { surge: 1, unavailable: 2 });
    assert_eq!(strategy.groups.len(), 1);
    assert_eq!(Vec::from_iter(settings.selection().excluded), ["db"]);
    let inverse = KOPS
        .replace("maxSurge: 3", "drainAndTerminate: no")
        .replace("drainAndTerminate: false", "drainAndTerminate: true");
    assert_eq!(load(&[&inverse], "").unwrap().selection().only_terminates, Some(["db".into()].into()));
    assert_eq!(settings.access().region.unwrap(), "us-gov-west-1");
    assert!(
        refusal(&KOPS.replace("prod", "dev").replace("{name: db}", "{name: db, labels: {kops.k8s.io/cluster: dev}}"))
            .contains("for the cluster dev")
    );
}

#[test]
fn a_rolling_upgrade_keeps_its_meaning_alone_or_in_a_list() {
    let list = format!("apiVersion: v1\nkind: List\nmetadata: {{}}\nitems:\n- {}", UPGRADE.replace('\n', "\n  "));
    for file in [UPGRADE, &list] {
        let (settings, strategy) = (load(&[file], "").unwrap(), strategy(&[file], ""));
        let hooks = [
            (Hook::BeforeDrain, "one"),
            (Hook::AfterDrain, "two"),
            (Hook::BeforeTerminate, "three"),
            (Hook::AfterTerminate, "four\nfive\n"),
        ];
        let expected = Rules {
            max_surge: Amount::Count(0),
            max_unavailable: Some(Amount::PercentRoundedUp(25)),
            surge_by: SurgeBy::Standby,
            drain_timeout: values::TEN_YEARS,
            on_drain_timeout: OnDrainTimeout::Force,
            post_drain_delay: Duration::from_secs(100),
            intervals: Role::ALL.map(|role| (role, Duration::from_mins(5))).into(),
            readiness_gates: [("version".into(), "1.10".into()), ("healthy".into(), "true".into())].into(),
            hooks: hooks.map(|(hook, text)| (hook, Script::new(text))).into(),
        };
        assert_eq!((&strategy.groups["workers"], expected.budget(Role::Node, 5).unavailable), (&expected, 2));
        assert_eq!(settings.selection().asgs, ["workers".into()].into());
        assert_eq!(settings.selection().refreshed[&"workers".into()], "2026-01-02T03:04:05Z".parse().ok());
        assert_eq!(settings.warnings, [""; 0]);
    }
    let eager = strategy(&[&UPGRADE.replace("Lazy", "EAGER").replace("25%", "'2'")], "");
    assert_eq!(eager.groups["workers"].budget(Role::Node, 5), Budget { surge: 2, unavailable: 0 });
    assert!(
        load(&[&UPGRADE.replace("preDrain", "predrain")], "").unwrap().warnings[0].contains("nearest is \"preDrain\"")
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistakes = [
        ("settle: 1s\n\nmaxSurg: 2", "line 3: there is no setting \"maxSurg\" here; the nearest is \"maxSurge\""),
        (
            "groups:\n  a:\n    drain_timeout: 1m",
            "line 3: there is no setting \"drain_timeout\" here; the nearest is \"drainTimeout\"",
        ),
        ("# c\nsettle: 30", "line 2: settle cannot be \"30\": give a duration"),
        ("surgeBy: detach", "give one of: standby, grow"),
        ("maxSurge: -1", "give a whole number"),
        ("maxSurge: [1, 2]", "must be a single value"),
        ("instanceGroup: []", "names nothing"),
        ("instanceGroup:", "names nothing"),
        ("maxSurge: 1\nmaxSurge: 2", "line 2"),
        ("# nothing\n---\n", "holds no settings"),
        ("kind: List\nitems: []", "holds no settings"),
        ("apiServer: https://user:s3cret@host", "no user or password"),
        (&KOPS.replace("InstanceGroup", "Instancegroup"), "cannot read a Instancegroup"),
        (&format!("{UPGRADE}---\n{UPGRADE}"), "a second RollingUpgrade for workers"),
        ("just words", "`key: value` pairs"),
        ("kind: Deployment\napiVersion: apps/v1", "cannot read a Deployment"),
        (&UPGRADE.replace("Lazy", "fast"), "line 10: mode cannot be \"fast\""),
        ("beforeDrain: 'curl -H s3cret\nx: [", "line"),
    ];
    for (file, expected) in mistakes {
        assert!(refusal(file).contains(expected) && !refusal(file).contains("s3cret"), "{}", refusal(file));
    }
    let stuck = load(&["maxUnavailable: 0\ngroups: {gpu: {maxSurge: 0}}"], "").unwrap().strategy(&Strategy::default());
    assert!(stuck.unwrap_err().0.contains("both zero for gpu"));
}

#[test]
fn input_that_is_too_large_too_deep_or_multiplies_itself_is_refused() {
    assert!(refusal(&"#".repeat(LARGEST_FILE + 1)).contains("4 MiB"));
    assert!(refusal(&"[".repeat(1 << 20)).contains("32 levels"));
    assert!(
        refusal(&(0..500).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect::<String>()).contains("32 levels")
    );
    let doubling = (1..60).map(|nth| format!("x-{nth}: &a{nth} [*a{0}, *a{0}]\n", nth - 1));
    assert!(refusal(&format!("x-0: &a0 [x]\n{}", doubling.collect::<String>())).contains("not YAML or JSON that"));
}

#[test]
fn the_published_schema_is_current() {
    let published: serde_json::Value = serde_json::from_str(include_str!("../../docs/settings.schema.json")).unwrap();
    assert!(published == schema(), "run: cargo run -- schema > docs/settings.schema.json");
}
