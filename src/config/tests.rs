//! Files as people save them, and which setting wins.

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::layer::Given;
use super::*;
use crate::roll::fleet::Role;
use crate::roll::hooks::{Hook, Script};
use crate::roll::selection::Selection;
use crate::roll::settings::syntax::{Form, TEN_YEARS};
use crate::roll::strategy::{Amount, Budget, OnDrainTimeout, Rules, Strategy, SurgeBy};
use crate::roll::time::Duration;

fn matches(flags: &str) -> Result<ArgMatches, clap::Error> {
    Flags::augment_args(Command::new("").no_binary_name(true)).try_get_matches_from(flags.split_whitespace())
}

fn load(files: &[&str], flags: &str) -> Result<Settings, String> {
    let mut settings = Settings::new(Flags::from_arg_matches(&matches(flags).unwrap()).unwrap());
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
        OWN.replace("maxSurge: 2\n", "maxSurge: 2.0\n"),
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
            drain_timeout: TEN_YEARS,
            on_drain_timeout: OnDrainTimeout::Force,
            post_drain_delay: Duration::from_secs(100),
            intervals: Role::ALL.map(|role| (role, Duration::from_mins(5))).into(),
            readiness_gates: [("version".into(), "1.10".into()), ("healthy".into(), "true".into())].into(),
            hooks: hooks.map(|(hook, text)| (hook, Script::new(text))).into(),
            ..Rules::default()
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
        ("parallelGroups: 2.5", "give a whole number"),
        ("pauseAfter:\n- canary\n- never", "line 3: pauseAfter cannot be \"never\": give one of: instance,"),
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

#[test]
fn the_manual_has_every_setting_with_its_default() {
    let manual = include_str!("../../docs/settings.md");
    for flag in Flags::flags() {
        let names = |text: &str| ["`", " "].iter().any(|end| text.contains(&format!("`--{}{end}", flag.name)));
        assert!(names(manual), "add --{} to docs/settings.md", flag.name);
        for row in manual.lines().map(|line| line.split('|').collect::<Vec<_>>()) {
            if let (["", flags, defaults, _, ""], Some(default)) = (&row[..], &flag.default) {
                let words = format!(" {} ", defaults.replace(['`', ','], ""));
                let has_default = words.contains(&format!(" {} ", default.replace(',', "")));
                assert!(!names(flags) || has_default, "in docs/settings.md, --{} defaults to {default}", flag.name);
            }
        }
    }
}

#[test]
fn a_default_in_the_help_is_the_real_default() {
    let help = Flags::augment_args(Command::new("").term_width(0)).render_help().to_string();
    assert!(help.contains("How long a node may take to drain [default: 15m]"), "{help}");
    for flag in StrategyFlags::flags() {
        // The rest say in words what no value means.
        if let Some(default) = flag.default.filter(|default| !default.contains(' ')) {
            assert_eq!(strategy(&[], &format!("--{}={default}", flag.name)), Strategy::default(), "{}", flag.name);
        }
    }
}

const EVERY_KIND: &str = "--max-surge 25% --max-unavailable 2 --surge-by grow --drain-timeout 1h0m0s \
    --on-drain-timeout skip --control-plane-interval 1m30s --node-interval 5s --readiness-gate a=1 --readiness-gate b= \
    --parallel-groups 3 --max-total-surge 9 --settle 0s --validation-timeout 15m0s --on-target-change follow \
    --pause-after canary --pause-after role --ignore-load-balancer all --cloudonly";

#[test]
fn settings_are_printed_as_the_flags_that_give_them() {
    let printed = strategy(&[], EVERY_KIND).to_string();
    assert_eq!(strategy(&[], &printed), strategy(&[], EVERY_KIND));
    assert!(printed.starts_with("--max-surge 25% --max-unavailable 2 ") && !printed.contains("--hook-timeout"));
    let with_hook = strategy(&["afterDrain: s3cret"], "--master-interval 1s").to_string();
    for part in ["--control-plane-interval 1s", "--after-drain (command ", "--hook-timeout 5m0s"] {
        assert!(with_hook.contains(part) && !with_hook.contains("s3cret"), "{with_hook}");
    }
    let selection = load(&[], "--force --asg b --asg a --instance-group-roles master").unwrap().selection();
    assert_eq!(selection.to_string(), "--asg a,b --instance-group-roles control-plane --force");
}

#[test]
fn a_request_means_what_its_command_line_did() {
    let flags = format!("{EVERY_KIND} --asg a,b --force --max-age 1h --ignore-preflight pdb");
    let request = serde_json::to_vec(&as_request(&matches(&flags).unwrap())).unwrap();
    let meaning = |settings: Settings| {
        (settings.strategy(&Strategy::default()).unwrap(), settings.selection(), settings.ignored_checks())
    };
    assert_eq!(meaning(Settings::new(from_request(&request).unwrap())), meaning(load(&[], &flags).unwrap()));
}

#[test]
fn a_request_can_set_no_command_and_no_access() {
    let commands = Flags::flags().into_iter().filter(|flag| flag.form == Form::Text { placeholder: "COMMAND" });
    let keys: Vec<String> = commands.chain(AccessFlags::flags()).map(|flag| file::key_of(&flag)).collect();
    assert!(keys.len() >= 11);
    for key in keys {
        let refusal = from_request(format!("{key}: x").as_bytes()).err().unwrap();
        assert_eq!(refusal.0, format!("only the daemon's own settings file can set {key}"));
        assert!(request_schema()["properties"].get(&key).is_none());
    }
}

#[test]
fn a_record_that_lacks_a_setting_reads_as_its_default() {
    let record = r#"{"parallel_groups": 2, "rules": {"surge_by": "grow"}}"#;
    assert_eq!(serde_json::from_str::<Strategy>(record).unwrap(), strategy(&[], "--parallel-groups 2 --surge-by grow"));
    assert_eq!(serde_json::from_str::<Selection>("{}").unwrap(), Selection::default());
}

#[test]
fn a_password_in_a_url_is_refused_and_not_repeated() {
    let flag = matches("--api-server https://me:s3cret@host").unwrap_err().to_string();
    let daemon = |text: &str| daemon::parse("d.yaml".as_ref(), text.as_bytes(), &|_| None).err().unwrap().0;
    let files = ["journalUrl: s3://me:s3cret@bucket", "journalUrl: s3://me:s3/s3cret@bucket"].map(daemon);
    for error in files.iter().chain([&flag]) {
        assert!(error.contains("give ") && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn manifests_mean_what_they_mean_to_their_own_tools() {
    let kops = |kind: &str, name: &str, budgets: &str| {
        format!(
            "{{apiVersion: kops.k8s.io/v1alpha2, kind: {kind}, metadata: {{name: {name}}}, spec: {{rollingUpdate: {{{budgets}}}}}}}"
        )
    };
    let (cluster, group) = (kops("Cluster", "prod", "maxUnavailable: 0"), kops("InstanceGroup", "a", "maxSurge: 0"));
    let budget = |files: &[&str], flags| strategy(files, flags).rules_of("a", "a").budget(Role::Node, 9);
    assert_eq!(budget(&[&cluster, &group], ""), Budget { surge: 0, unavailable: 1 });
    assert_eq!(budget(&[&group, &cluster], "--max-surge 2"), Budget { surge: 2, unavailable: 0 });
    let both = kops("InstanceGroup", "a", "maxSurge: 0, maxUnavailable: 0");
    assert!(load(&[&both], "").unwrap().strategy(&Strategy::default()).is_err());

    let added = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";
    assert!(load(&[&format!("{cluster}\n---\n{added}")], "").unwrap().warnings[0].contains("has no effect"));
    assert!(refusal(added).contains("cannot read a KubeSchedulerConfiguration"));
    assert!(
        refusal(&format!("{cluster}\n---\n{}", group.replace("kops.", "kosp.")))
            .contains("cannot read a InstanceGroup")
    );

    for limit in [0, -1] {
        let upgrade = format!(
            "{{apiVersion: upgrademgr.keikoproj.io/v1alpha1, kind: RollingUpgrade, spec: {{asgName: a, strategy: {{drainTimeout: {limit}}}}}}}"
        );
        assert_eq!(strategy(&[&upgrade], "").rules_of("a", "a").drain_timeout, TEN_YEARS);
    }
}

#[test]
fn the_charts_schema_has_exactly_the_keys_of_the_daemons_file() {
    let text = std::fs::read_to_string("deploy/chart/values.schema.json").unwrap();
    let (chart, file) = (serde_json::from_str::<serde_json::Value>(&text).unwrap(), super::schema());
    let keys = |schema: &serde_json::Value, path: &str| -> std::collections::BTreeSet<String> {
        schema.pointer(path).unwrap()["properties"].as_object().unwrap().keys().cloned().collect()
    };
    let mut of_cluster = keys(&file, "");
    of_cluster.remove("webhooks");
    of_cluster.extend(super::daemon::CLUSTER_KEYS.map(String::from));
    assert_eq!(keys(&chart, "/properties/cluster"), of_cluster);
    assert_eq!(keys(&chart, "/properties/daemon"), super::daemon::KEYS.map(String::from).into());
    let of_group = "/properties/groups/additionalProperties";
    assert_eq!(keys(&chart["properties"]["cluster"], of_group), keys(&file, of_group));
}
