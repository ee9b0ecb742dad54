//! The checks of pods, on made-up clusters. The end-to-end tests hold the fit against the real scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::placement::{AntiAffinity, HostPort, Load, NODE_NAME, Needs, NodeFacts, NodeSelector, Resources};
use super::*;
use crate::roll::cluster::{
    ClusterView, Controller, DisruptionBudget, Fault, FaultKind, Labels, Member, Node, OptionalKind, Pod, PodRef,
    Priority, Requirement,
};
use crate::roll::drift::{LaunchSource, Target};
use crate::roll::fleet::{Group, Instance, Lifecycle, Role};
use crate::roll::ids::WorkloadId;
use crate::roll::plan::{Pacing, Planner};
use crate::roll::selection::Selection;
use crate::roll::strategy::{Amount, OnDrainTimeout, Strategy};
use crate::roll::time::Timestamp;
use crate::roll::world::{ApiStatus, CloudView};

/// Every node has 4 CPUs and a label `group`, and is called `GROUP-N`.
#[derive(Default)]
struct Scene {
    cloud: CloudView,
    view: ClusterView,
    facts: ClusterFacts,
    strategy: Strategy,
}

fn cpus(count: u64) -> Resources {
    let mut resources = Resources::default();
    resources.set("cpu", count * 1000);
    resources
}

fn requirement(key: &str, value: &str) -> Requirement {
    Requirement { key: key.to_owned(), values: Some([value.to_owned()].into()), is_negated: false }
}

fn selector(key: &str, value: &str) -> NodeSelector {
    NodeSelector(vec![vec![requirement(key, value)]])
}

fn asking(count: u64) -> PodFacts {
    let needs = Needs { requests: cpus(count), ..Needs::default() };
    PodFacts { controller: ControlledBy::Kubernetes, runs_for_ever: true, needs, ..PodFacts::default() }
}

fn deployment(app: &str) -> WorkloadId {
    WorkloadId::new(WorkloadId::DEPLOYMENT, "shop", app)
}

fn node(name: &str, group: &str, ready: bool) -> Node {
    Node {
        name: name.into(),
        uid: name.into(),
        instance: Some(format!("i-{name}").into()),
        anonymous: false,
        created: Timestamp::UNIX_EPOCH,
        ready,
        ready_changed: None,
        network_unavailable: false,
        awaits_controller: false,
        taints: BTreeSet::new(),
        resources: BTreeSet::new(),
        needs_update: false,
        labels: [("group", group), ("host", name)].map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        cycled_by_cyclops: false,
        kubelet_minor: None,
        marks: Default::default(),
    }
}

impl Scene {
    fn new(groups: &[(&str, u32, bool)]) -> Self {
        let mut scene = Self::default();
        scene.facts.api = Some(ApiStatus { identity: "test".into(), minor_version: None, unready: None });
        groups.iter().for_each(|&(name, size, is_stale)| scene.add_group(name, size, is_stale));
        scene
    }

    fn without_surge(groups: &[(&str, u32, bool)]) -> Self {
        let mut scene = Self::new(groups);
        scene.strategy.rules.max_surge = Amount::Count(0);
        scene
    }

    fn add_group(&mut self, name: &str, size: u32, is_stale: bool) {
        let source = |version| Some(LaunchSource::Template { id: "lt".into(), version, image: None });
        let nodes: Vec<_> = (0..size).map(|nth| node(&format!("{name}-{nth}"), name, true)).collect();
        let instances = nodes.iter().filter_map(|node| node.instance.clone()).map(|id| Instance {
            id,
            instance_type: "m5.xlarge".into(),
            zone: "a".into(),
            lifecycle: Lifecycle::InService,
            protected: false,
            healthy: true,
            source: source(if is_stale { 1 } else { 2 }),
            weight: 1,
        });
        self.cloud.fleet.add(Group {
            name: name.into(),
            arn: String::new(),
            short_name: name.into(),
            role: Role::Node,
            min: size,
            max: size,
            desired: size,
            target: Target { base: source(2), overrides: BTreeSet::new() },
            zones: ["a".to_owned()].into(),
            other_roller_tag: None,
            is_autoscaled: false,
            declared_taints: BTreeSet::new(),
            obeys_balancer_health: false,
            balancers: BTreeSet::new(),
            has_warm_pool: false,
            instance_types: BTreeSet::new(),
            features: Default::default(),
            suspended: BTreeSet::new(),
            marks: Default::default(),
            instances: instances.collect(),
        });
        for node in nodes {
            self.facts.nodes.insert(node.name.clone(), NodeFacts { allocatable: cpus(4), ..NodeFacts::default() });
            self.view.put_node(node);
        }
    }

    fn change_group(&mut self, name: &str, change: impl FnOnce(&mut Group)) {
        let mut group = self.cloud.fleet.group(&name.into()).unwrap().clone();
        change(&mut group);
        self.cloud.fleet.add(group);
    }

    /// A pod of the Deployment `app`, which is under its budget if that has been added.
    fn add_pod(&mut self, app: &str, mut facts: PodFacts, change: impl FnOnce(&mut Pod)) {
        let (name, workload) = (format!("{app}-{}", self.facts.pods.len()), deployment(app));
        let labels = Labels::new([("app", app)]);
        let member = Member { workload: workload.clone(), revision: Some("1".into()), labels, is_released: false };
        let id = PodRef { namespace: "shop".into(), name: name.as_str().into(), uid: name.into() };
        let mut pod = Pod { member: Some(Arc::new(member)), ready: true, ..Pod::named(id) };
        change(&mut pod);
        facts.budgets = self.view.budgets_of(&pod).map(|(name, _)| name.clone()).collect();
        if let Some(node) = pod.node.as_ref().and_then(|name| self.facts.nodes.get_mut(name)) {
            node.add(Load {
                requests: facts.needs.requests.clone(),
                ports: facts.needs.ports.clone(),
                ..Load::default()
            });
        }
        self.facts.pods.insert(pod.id.uid.clone(), Arc::new(facts));
        self.view.set_controller(workload, Some(Controller::default()));
        self.view.put_pod(pod);
    }

    fn run(&mut self, app: &str, facts: &PodFacts, nodes: &[&str]) {
        nodes.iter().for_each(|node| self.add_pod(app, facts.clone(), |pod| pod.node = Some((*node).into())));
    }

    fn add_budget(&mut self, app: &str, required: i32, expected: i32) -> &mut BudgetFacts {
        let (name, selector) = (format!("shop/{app}"), Some(vec![requirement("app", app)]));
        let budget = DisruptionBudget {
            allowed: expected - required,
            healthy: expected,
            required,
            expected,
            is_fixed_minimum: false,
            selector,
        };
        self.view.set_budget(name.clone(), Some(budget));
        self.facts.budgets.entry(name).or_default()
    }

    fn add_unschedulable(&mut self, app: &str, facts: PodFacts) {
        self.add_pod(app, facts, |pod| {
            pod.fault = Some(Box::new(Fault { kind: FaultKind::Unschedulable, words: "0/2 nodes".into() }));
            (pod.ready, pod.priority) = (false, Priority::ClusterCritical);
        });
    }

    fn plan(&self) -> Plan {
        let Self { cloud, view, facts, strategy } = self;
        let (view, selection, paces) = (Some(view), &Selection::default(), &BTreeMap::new());
        let now = Timestamp::UNIX_EPOCH;
        let mut plan = Planner { cluster: &"test".into(), cloud, view, selection, strategy, paces, now }.plan();
        let (cloud_facts, stored_groups, ignored) = &Default::default();
        Preflight { cloud, cloud_facts, view, cluster_facts: facts, stored_groups, strategy, ignored }.check(&mut plan);
        plan
    }

    /// The worst that a check finds: `blocks: …`, `warns: …` or `passes`.
    fn verdict(&self, check: Check) -> String {
        let plan = self.plan();
        let findings =
            plan.blockers.iter().map(|it| ("blocks", it)).chain(plan.warnings.iter().map(|it| ("warns", it)));
        let mut found = findings.filter(|(_, finding)| finding.check == check);
        found.next().map_or("passes".to_owned(), |(verb, finding)| format!("{verb}: {finding}"))
    }

    #[track_caller]
    fn expect(&self, check: Check, verb: &str, words: &str) {
        let verdict = self.verdict(check);
        assert!(verdict.starts_with(verb) && verdict.contains(words), "{verdict}");
    }
}

/// Two pods under a budget that spares one, on a stale node, beside a node that stays and is full.
fn deadlock() -> Scene {
    let mut scene = Scene::without_surge(&[("old", 1, true), ("kept", 1, false)]);
    scene.add_budget("web", 1, 2);
    scene.run("web", &asking(2), &["old-0", "old-0"]);
    scene.run("filler", &asking(3), &["kept-0"]);
    scene
}

#[test]
fn pods_that_fit_nowhere_block_only_if_their_budget_would_stop_the_drain() {
    let mut scene = deadlock();
    scene.expect(Check::NoRoom, "blocks", "2 of its 2 pods on old-0");
    scene.add_budget("web", 1, 3);
    scene.expect(Check::NoRoom, "warns", "run short");

    let mut scene = deadlock();
    scene.strategy.rules.on_drain_timeout = OnDrainTimeout::Force;
    scene.expect(Check::NoRoom, "warns", "never end");
    scene.strategy.rules.max_surge = Amount::Count(1);
    scene.expect(Check::NoRoom, "passes", "");
}

#[test]
fn lack_of_room_only_warns_where_a_node_may_come() {
    let mut scene = deadlock();
    scene.change_group("kept", |group| group.is_autoscaled = true);
    scene.expect(Check::NoRoom, "warns", "autoscaler");

    let mut scene = deadlock();
    scene.change_group("kept", |group| (group.min, group.max, group.desired) = (2, 2, 2));
    scene.expect(Check::NoRoom, "warns", "yet to join");
}

#[test]
fn an_earlier_replacement_counts_unless_no_node_can_go_first() {
    let mut scene = Scene::without_surge(&[("a", 1, true), ("b", 1, true)]);
    scene.add_budget("web", 1, 2);
    scene.run("web", &asking(2), &["a-0", "a-0"]);
    scene.run("other", &asking(2), &["b-0", "b-0"]);
    scene.expect(Check::NoRoom, "warns", "an earlier replacement");

    let mut scene = Scene::without_surge(&[("a", 1, true), ("b", 1, true)]);
    scene.add_budget("web", 3, 4);
    scene.run("web", &asking(2), &["a-0", "a-0", "b-0", "b-0"]);
    scene.expect(Check::NoRoom, "blocks", "never end");
}

#[test]
fn without_a_budget_a_pod_that_fits_nowhere_is_a_gap() {
    let mut scene = Scene::without_surge(&[("old", 1, true)]);
    scene.run("web", &asking(1), &["old-0", "old-0"]);
    scene.strategy.rules.surge_pods = true;
    scene.expect(Check::Gap, "warns", "no other has room");
    assert!(scene.plan().blockers.is_empty());
}

#[test]
fn a_pod_that_names_its_node_blocks_even_with_surge() {
    let mut scene = Scene::new(&[("old", 2, true)]);
    let mut pinned = asking(0);
    pinned.needs.selectors = vec![selector("group", "old")];
    scene.run("free", &pinned, &["old-0"]);
    scene.expect(Check::NoRoom, "passes", "");
    pinned.needs.selectors = vec![selector(NODE_NAME, "old-0")];
    scene.run("tied", &pinned, &["old-0"]);
    scene.expect(Check::NoRoom, "blocks", "Deployment shop/tied");
    scene.strategy.rules.follow_pods = false;
    scene.expect(Check::NoRoom, "warns", "by name");
}

#[test]
fn anti_affinity_frees_the_domain_of_the_drained_node() {
    let places = |key: &str| {
        let mut scene = Scene::without_surge(&[("old", 1, true), ("kept", 1, false)]);
        scene.view.put_node(node("spare-0", "old", true));
        scene.facts.nodes.insert("spare-0".into(), NodeFacts { allocatable: cpus(4), ..NodeFacts::default() });
        let mut apart = asking(1);
        apart.needs.apart = vec![AntiAffinity { topology_key: key.into(), selector: vec![requirement("app", "db")] }];
        scene.run("db", &apart, &["old-0", "kept-0"]);
        let with_spare = scene.verdict(Check::NoRoom);
        scene.view.remove_node(&"spare-0".into());
        (with_spare, scene.verdict(Check::NoRoom))
    };
    for (with_spare, without) in ["host", "group"].map(places) {
        assert!(with_spare == "passes" && without.contains("1 of its 1 pods"), "{with_spare}\n{without}");
    }
}

#[test]
fn a_volume_on_a_stale_node_blocks_whether_or_not_a_pod_uses_it() {
    let verdict = |affinity, is_ephemeral| {
        let mut scene = Scene::new(&[("old", 2, true), ("kept", 1, false)]);
        let volume = VolumeFacts { name: "nvme".into(), is_local: true, is_ephemeral, affinity: Arc::new(affinity) };
        scene.facts.volumes.insert("shop/data".into(), volume);
        scene.verdict(Check::LocalVolume)
    };
    assert!(verdict(selector("host", "old-1"), false).starts_with("blocks"));
    let on_two = NodeSelector(vec![vec![requirement("host", "old-1")], vec![requirement("host", "kept-0")]]);
    assert!(verdict(on_two, false).starts_with("warns"));
    assert_eq!(verdict(selector("host", "old-1"), true), "passes");
    assert_eq!(verdict(selector("host", "kept-0"), false), "passes");
    assert_eq!(verdict(selector("group", "old"), false), "passes");
}

#[test]
fn an_unschedulable_critical_pod_blocks_unless_something_may_still_place_it() {
    let stuck = |facts| {
        let mut scene = Scene::new(&[("old", 1, true)]);
        let mut holder = asking(3);
        holder.needs.ports = vec![HostPort { port: 53, protocol: "UDP".into(), address: None }];
        scene.run("holder", &holder, &["old-0"]);
        scene.add_unschedulable("dns", facts);
        scene
    };
    let mut scene = stuck(asking(2));
    scene.expect(Check::CriticalPod, "blocks", "shop/dns-1");
    scene.expect(Check::Validation, "passes", "");
    scene.view.put_node(node("old-0", "old", false));
    scene.expect(Check::CriticalPod, "warns", "unavailable node old-0");

    let mut scene = stuck(asking(2));
    scene.change_group("old", |group| group.is_autoscaled = true);
    scene.expect(Check::CriticalPod, "warns", "autoscaler");

    let mut lost = asking(0);
    lost.needs.selectors = vec![selector("group", "gone")];
    let mut scene = stuck(lost);
    scene.change_group("old", |group| group.is_autoscaled = true);
    scene.expect(Check::CriticalPod, "blocks", "0/2 nodes");

    let mut small = asking(1);
    stuck(small.clone()).expect(Check::CriticalPod, "warns", "may take it");
    small.needs.has_more = true;
    stuck(small).expect(Check::CriticalPod, "blocks", "");
}

#[test]
fn do_not_disrupt_blocks_only_where_the_pod_never_ends() {
    let protected = |is_protected_to_the_end, runs_for_ever, until| {
        let mut scene = Scene::new(&[("old", 1, true)]);
        scene.add_pod("app", PodFacts { is_protected_to_the_end, runs_for_ever, ..asking(0) }, |pod| {
            (pod.node, pod.protected_until) = (Some("old-0".into()), Some(until));
        });
        scene
    };
    protected(true, false, Timestamp::MAX).expect(Check::DoNotDisrupt, "warns", "--drain-timeout");
    protected(false, true, "2030-01-01T00:00:00Z".parse().unwrap()).expect(Check::DoNotDisrupt, "warns", "2030");
    protected(false, true, Timestamp::UNIX_EPOCH).expect(Check::DoNotDisrupt, "passes", "");
    let mut scene = protected(true, true, Timestamp::MAX);
    scene.expect(Check::DoNotDisrupt, "blocks", "shop/app-0 on old-0");
    scene.strategy.rules.on_drain_timeout = OnDrainTimeout::Skip;
    scene.expect(Check::DoNotDisrupt, "warns", "never");
    scene.view.put_node(node("old-0", "old", false));
    scene.expect(Check::DoNotDisrupt, "passes", "");
}

#[test]
fn a_budget_with_nothing_to_spare_blocks_unless_the_pod_can_go_anyway() {
    let lone = |ready, is_pending| {
        let mut scene = Scene::new(&[("old", 1, true)]);
        scene.add_budget("db", 1, 1);
        for (name, budget) in scene.view.budgets().clone() {
            scene.view.set_budget(name, Some(DisruptionBudget { healthy: i32::from(ready), ..budget }));
        }
        let facts = PodFacts { is_pending, ..asking(0) };
        scene.add_pod("db", facts, |pod| (pod.node, pod.ready) = (Some("old-0".into()), ready));
        scene
    };
    lone(false, true).expect(Check::Pdb, "warns", "only while not ready");
    let mut scene = lone(false, false);
    scene.expect(Check::Pdb, "blocks", "it is not ready");
    scene.facts.budgets.values_mut().for_each(|budget| budget.always_allows_unready = true);
    scene.expect(Check::Pdb, "warns", "only while not ready");

    let mut scene = lone(true, false);
    scene.expect(Check::Pdb, "blocks", "pass --surge-pods");
    scene.add_budget("db", 1, 1).operator = Some("postgresql.cnpg.io".into());
    scene.expect(Check::Pdb, "warns", "cnpg");

    let mut scene = lone(true, false);
    scene.strategy.rules.surge_pods = true;
    scene.expect(Check::Pdb, "passes", "");
    scene.facts.cannot_patch_pods = true;
    scene.expect(Check::Rbac, "blocks", "docs/rbac-surge-pods.yaml");
    scene.view.forbidden.insert(OptionalKind::Services);
    scene.expect(Check::Pdb, "blocks", "cannot read");
    scene.expect(Check::Rbac, "passes", "");
    scene.expect(Check::OptionalRbac, "warns", "services, so --surge-pods is off");
}

#[test]
fn a_pod_that_an_earlier_roll_released_blocks_nothing() {
    let mut scene = Scene::new(&[("old", 1, true)]);
    scene.add_budget("web", 1, 1);
    scene.add_pod("web", PodFacts { controller: ControlledBy::Nothing, ..asking(0) }, |pod| {
        pod.node = Some("old-0".into());
        pod.member.iter_mut().for_each(|member| Arc::make_mut(member).is_released = true);
    });
    scene.expect(Check::Pdb, "passes", "");
    scene.expect(Check::UnmanagedPod, "passes", "");
}

#[test]
fn the_plan_says_what_paces_each_workload_and_which_have_a_gap() {
    let mut scene = Scene::new(&[("old", 2, true)]);
    scene.add_budget("guarded", 1, 2);
    scene.add_budget("loose", 0, 2);
    for app in ["guarded", "loose", "pair"] {
        scene.run(app, &asking(0), &["old-0", "old-0"]);
    }
    scene.run("single", &asking(0), &["old-1"]);
    scene.add_pod("stateful", asking(0), |pod| (pod.node, pod.claims) = (Some("old-1".into()), ["data".into()].into()));
    scene.add_pod("job", asking(0), |pod| (pod.node, pod.member) = (Some("old-1".into()), None));
    let moved = |scene: &Scene| scene.plan().workloads.moved.iter().map(|it| (it.pacing, it.gap)).collect::<Vec<_>>();
    use Pacing::{Budget, Noderoll, NotFollowed, Surged};

    assert_eq!(moved(&scene), [(Budget, false), (Budget, true), (Noderoll, false), (Noderoll, true), (Noderoll, true)]);
    assert_eq!(scene.plan().workloads.other_pods, 1);
    scene.expect(Check::Gap, "warns", "--surge-pods would close the gap");
    scene.strategy.rules.surge_pods = true;
    assert_eq!(moved(&scene), [(Budget, false), (Surged, false), (Noderoll, false), (Surged, false), (Noderoll, true)]);
    scene.expect(Check::Gap, "warns", "ReadWriteOnce");
    scene.strategy.rules.follow_pods = false;
    assert_eq!(moved(&scene), [false, true, true, true, true].map(|gap| (NotFollowed, gap)));
}

#[test]
#[ignore = "a benchmark"]
fn preflight_of_a_full_cluster() {
    let mut scene = Scene::without_surge(&[("old", 5000, true)]);
    scene.facts.nodes.values_mut().for_each(|node| node.allocatable = cpus(30));
    for nth in 0..150_000 {
        let mut facts = asking(1);
        facts.needs.preempts_below = -(nth % 500);
        scene.run(&format!("app{}", nth % 499), &facts, &[&format!("old-{}", nth % 5000)]);
    }
    let start = std::time::Instant::now();
    let plan = scene.plan();
    assert_eq!(plan.warnings.iter().filter(|warning| warning.check == Check::NoRoom).count(), 499);
    assert!(plan.warnings.iter().all(|warning| warning.check != Check::Unchecked));
    println!("\n{}", serde_json::json!({"pods": 150_000, "seconds": start.elapsed().as_secs_f64()}));
}
