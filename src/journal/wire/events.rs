//! The stored form of an event and of everything in it.
//!
//! Format 2 only adds to format 1, so these types read both. Tests hold them to the schema of each format: what format 1
//! has can be neither removed nor renamed here. Where `roll` renames something, keep its stored name with
//! `#[serde(rename)]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::convert::{Map, Wire, stored};
use super::open::{Settings, Word};
use crate::journal::carryover;
use crate::roll::halt::Cause;
use crate::roll::selection::Selection;
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::WaitKind;
use crate::roll::{
    action, actor, changes, cluster, drift, event, fleet, freeze, halt, hooks, marks, moves, pace, promotion, wait,
};

// Events.
stored! {
    #[serde(tag = "event", rename_all = "snake_case")]
    enum Event = event::Event {
        RollStarted(spec: Box<RollSpec>),
        ClusterIdentified {
            uid: String,
            etcd: Vec<String>,
            #[serde(default, skip_serializing_if = "Map::is_empty")]
            extra_etcd: Map<Vec<String>>,
        },
        UpdatePlanned { instance: String, group: String, reason: Reason },
        UpdateBegan { instance: String, method: Method, baseline: Baseline },
        Transition {
            instance: String,
            from: State,
            to: State,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            ending: Option<Ending>,
        },
        ReplacementClaimed { instance: String, replacement: String },
        ReplacementLost { instance: String, replacement: String, why: Loss },
        ReplacementReady { instance: String },
        SurgeNarrowed { group: String, to: u32, cause: String },
        DrainBegan { instance: String, pods: Vec<String> },
        DrainForced { instance: String },
        #[serde(rename = "withdrawn")]
        UndoBegan { instance: String, why: UndoReason },
        #[serde(rename = "restored")]
        PutBack { instance: String },
        Attempted { action: Action },
        #[serde(rename = "settled")]
        CallEnded {
            call: Call,
            outcome: Outcome,
            #[serde(default, skip_serializing_if = "Map::is_empty")]
            evictions: Map<Eviction>,
        },
        NodeMarksInherited { instance: String, node: NodeRef, marks: Vec<Mark> },
        GroupMarksInherited { group: String, marks: GroupMarks },
        Overtaken,
        LeftBehind { what: String },
        CanaryProved { group: String, instance: String },
        WorkloadsServe { proofs: Map<Vec<String>> },
        WorkloadLetGo { workload: String, why: String, fails_by_itself: bool },
        WorkloadsInherited { instance: String, moves: Map<Move> },
        ImageProved { group: String, instance: String },
        RetreatBegan {
            workload: Option<String>,
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            for_alert: bool,
            why: String,
            rejected: Vec<String>,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            image: Option<String>,
            avoided: Vec<String>,
        },
        RetreatEnded { outcome: String, clears_image: bool },
        GroupReplanned {
            group: String,
            target: Target,
            #[serde(default, skip_serializing_if = "Comparison::is_empty")]
            comparison: Comparison,
        },
        GroupFinished { group: String },
        RolePrepared { role: Role },
        ImagesCounted { groups: Map<Map<u32>> },
        WaitBegan { subject: Subject, kind: Word<WaitKind>, reason: String, deadline: Timestamp },
        WaitEnded { subject: Subject, kind: Word<WaitKind> },
        Interrupted,
        Paused {
            #[serde(flatten)]
            by: By,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
        },
        #[serde(rename = "held")]
        PausedForApproval { checkpoints: Vec<Checkpoint> },
        Halted(halt: Halt),
        Resumed {
            #[serde(flatten)]
            by: By,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            strategy: Settings<Strategy>,
            targets: Map<Target>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            skip: Vec<String>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            force_drain: Vec<String>,
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            only_requested: bool,
        },
        ReplaceRequested {
            #[serde(flatten)]
            by: By,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            instances: Vec<String>,
            groups: Map<PlannedGroup>,
        },
        FreezeOverridden {
            #[serde(flatten)]
            by: By,
            freezes: Vec<Freeze>,
            only_requested: bool,
        },
        Promoted { evidence: Vec<Evidence> },
        InterludeEnded,
        AbortRequested {
            #[serde(flatten)]
            by: By,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            strategy: Settings<Strategy>,
        },
        GaveUp(halt: Halt),
        Aborted,
        Completed,
        JournalRepaired {
            #[serde(flatten)]
            by: By,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            lost: Option<u64>,
        },
    }

    enum State = event::State { Pending, Terminating, AwaitingReplacement, Validating, Done }

    #[serde(rename_all = "snake_case")]
    enum Method = event::Method {
        Surge, InheritedSurge, Grow, InheritedGrowth, SetAside, TerminateFirst, Unavailable, Vanished,
    }

    struct Baseline = event::Baseline {
        desired: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        weight: Option<u32>,
        serving: Vec<Balancer>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        predates_search: bool,
        node: Option<String>,
        daemons: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        taints: Option<Vec<String>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        resources: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ready_workers: Vec<String>,
    }

    #[serde(rename_all = "snake_case")]
    enum Ending = event::Ending { Replaced, NoReplacementOwed, NoLongerStale, LeftGroup, Skipped }

    #[serde(rename_all = "snake_case")]
    enum Loss = event::Loss { Died, Stale }

    #[serde(rename_all = "snake_case")]
    enum UndoReason = event::UndoReason { Abort, NoLongerStale, Skipped, NoRoom, TakenBack, Died, Retreat, SkippedByOperator }

    #[serde(rename_all = "snake_case")]
    enum Checkpoint = event::Checkpoint {
        Instance(instance: String), Canary(group: String), Group(group: String), Role(role: Role),
    }

    struct Halt = halt::Halt { subject: Subject, cause: Word<Cause>, message: String }

    #[serde(rename_all = "snake_case")]
    enum Subject = wait::Subject {
        Roll, Group(group: String), GroupMarks(group: String), Update(instance: String), NodeMarks(instance: String),
        PodMarks, Workloads, Retreat,
    }

    #[serde(rename_all = "snake_case")]
    enum Actor = actor::Actor {
        Person(name: String),
        ThroughDaemon(name: String),
        Daemon,
        WindowEnd,
        Freeze(reason: String),
        RollingUpgrade(resource: UpgradeRef),
        UpgradeDeleted(resource: UpgradeRef),
        Approval(points: String),
    }

    struct Freeze = freeze::Freeze { since: Timestamp, until: Option<Timestamp>, reason: String, by: Option<String> }

    struct Evidence = promotion::Evidence { image: String, upstream: String, upstream_image: String, since: Timestamp }

    struct UpgradeRef = actor::UpgradeRef { namespace: String, name: String, uid: String }
}

// Who did it: in words for people, and as `actor` for noderoll.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct By {
    by: String,
    /// Absent in format 1.
    actor: Option<Actor>,
}

impl Wire<actor::Actor> for By {
    fn store(actor: &actor::Actor) -> Self {
        Self { by: actor.to_string(), actor: Some(Wire::store(actor)) }
    }

    fn load(self) -> actor::Actor {
        self.actor.map_or_else(|| actor::Actor::from_text(&self.by), Wire::load)
    }
}

// The start of a roll.
stored! {
    struct RollSpec = event::RollSpec {
        cluster: String,
        #[serde(flatten)]
        by: By,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        access: Access,
        selection: Settings<Selection>,
        strategy: Settings<Strategy>,
        groups: Map<PlannedGroup>,
        members: Map<Membership>,
        paces: Map<Pace>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ignored_alerts: Vec<String>,
    }

    struct Access = event::Access {
        region: Option<String>,
        profile: Option<String>,
        role_arn: Option<String>,
        kubeconfig: Option<String>,
        context: Option<String>,
        api_server: Option<String>,
    }

    struct PlannedGroup = event::PlannedGroup {
        arn: String,
        short_name: String,
        role: Role,
        target: Target,
        instances: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        balancers: Vec<Balancer>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        stale_warm: Vec<String>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        nodes: Map<String>,
        #[serde(default, skip_serializing_if = "Comparison::is_empty")]
        comparison: Comparison,
    }

    #[derive(Default)]
    struct Comparison = changes::Comparison {
        changes: Vec<Change>, identical: Vec<String>, excluded: Vec<String>, image_names: Map<String>,
    }

    struct Change = changes::Change {
        instances: u32, from: String, to: String, differences: Vec<Difference>, is_complete: bool,
    }

    struct Difference = changes::Difference { setting: String, from: Option<String>, to: Option<String> }

    struct Membership = event::Membership { role: Role, size: u32 }

    struct Pace = pace::Pace {
        boot: Duration, drain: Duration, deregistration: Duration, shutdown: Duration, source: PaceSource,
    }

    #[serde(rename_all = "snake_case")]
    enum PaceSource = pace::Source { EarlierRolls, Nodes, Defaults }

    struct Carryover = carryover::Carryover {
        aborted: Map<Target>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        rejected: Map<Vec<Target>>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        images: Map<Map<Timestamp>>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        rejected_images: Map<Vec<String>>,
        upgrades: Vec<EndedUpgrade>,
    }

    struct EndedUpgrade = carryover::EndedUpgrade {
        by: Actor, completed: bool, started: Timestamp, ended: Timestamp, done: usize, total: usize,
    }
}

impl Comparison {
    fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

// Groups and nodes.
stored! {
    #[serde(rename_all = "kebab-case")]
    enum Role = fleet::Role { Bastion, ControlPlane, #[serde(rename = "apiserver")] ApiServer, Node }

    struct Target = drift::Target {
        base: Option<LaunchSource>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        overrides: Vec<Override>,
    }

    struct Override = drift::Override { instance_type: Option<String>, source: LaunchSource }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum LaunchSource = drift::LaunchSource {
        Configuration { name: String },
        Template { id: String, version: i64, #[serde(default, skip_serializing_if = "Option::is_none")] image: Option<String> },
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Reason = drift::Reason {
        Drift { runs: Option<LaunchSource>, target: Option<LaunchSource> },
        NoLongerListed { what: String },
        Annotated,
        Forced,
        Requested,
        TooOld,
        Refreshed,
        Detached,
        LeftInStandby,
        UnevenZones { unevenness: u64 },
    }

    struct GroupMarks = fleet::GroupMarks {
        suspended: Vec<Process>,
        raised_max: Option<RaisedMax>,
        grown: Map<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        barrier: Option<ReadBarrier>,
    }

    struct ReadBarrier = fleet::ReadBarrier { roll: String, at: Timestamp }

    struct RaisedMax = fleet::RaisedMax { from: u32, to: u32 }

    enum Process = fleet::Process { Launch, Terminate, AddToLoadBalancer, AZRebalance, HealthCheck }

    #[serde(rename_all = "snake_case")]
    enum Balancer = fleet::Balancer { TargetGroup(arn: String), Classic(name: String) }

    struct NodeRef = cluster::NodeRef { name: String, uid: String }

    struct PodRef = cluster::PodRef { namespace: String, name: String, uid: String }

    #[serde(rename_all = "kebab-case")]
    enum Mark = marks::Mark { SoftTaint, ScaleDownShield, Cordon, BalancerExclusion }
}

// Actions, and what came of them.
stored! {
    #[serde(untagged)]
    enum Action = action::Action {
        Cloud(action: CloudAction), Cluster(action: ClusterAction), RunScript(run: ScriptRun), BeforeRole(run: RoleScriptRun),
    }

    #[serde(tag = "kind", rename = "before_role")]
    struct RoleScriptRun = action::RoleScriptRun { role: Role, script: String, timeout: Duration }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum CloudAction = action::CloudAction {
        EnterStandby { group: String, instance: String },
        ExitStandby { group: String, instance: String },
        Deregister { instance: String, balancers: Vec<Balancer> },
        Register { instance: String, balancers: Vec<Balancer> },
        Terminate { group: String, instance: String, via: Via },
        CompleteHook { group: String, instance: String, hook: String },
        RaiseDesired { group: String, instance: String, to: u32 },
        ForgetGrowth { group: String, instance: String },
        LowerDesired { group: String, instance: String, to: u32 },
        Suspend { group: String, process: Process, tagged: bool },
        Resume { group: String, process: Process, resumed: bool },
        RaiseMax { group: String, max: RaisedMax, tagged: bool },
        RestoreMax { group: String, to: Option<u32> },
        SetBarrier { group: String, barrier: ReadBarrier },
        RemoveBarrier { group: String },
    }

    #[serde(rename_all = "snake_case")]
    enum Via = action::Via { Group, GroupWithDecrement { from: u32 }, Ec2 }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum ClusterAction = action::ClusterAction {
        Mark { instance: String, node: NodeRef, marks: Vec<Mark> },
        Unmark { instance: String, node: NodeRef, marks: Vec<Mark> },
        Evict {
            instance: String,
            pods: Vec<PodRef>,
            #[serde(default, skip_serializing_if = "Map::is_empty")]
            moves: Map<Move>,
        },
        EvictStrays { instance: String, pods: Vec<PodRef> },
        Release { instance: String, pod: PodRef, workload: String, revision: String, moves: Map<Move> },
        Restore { instance: String, pod: PodRef, workload: String, revision: String },
    }

    struct Move = moves::Move { pods: Vec<String>, before: Before }

    struct Before = moves::Before {
        serving: u32,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        down: Vec<String>,
        had_controller: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_refused: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_failing: bool,
        restarts: u32,
        newest: Timestamp,
        revisions: Vec<String>,
    }

    #[serde(tag = "kind", rename = "command")]
    struct ScriptRun = action::ScriptRun {
        #[serde(rename = "occasion")]
        point: HookPoint,
        script: String,
        timeout: Duration,
        group: String,
        instance: String,
        node: Option<String>,
        replacement: Option<String>,
    }

    #[serde(rename_all = "snake_case")]
    enum HookPoint = hooks::HookPoint { ValidateBefore, ValidateAfter, #[serde(untagged)] Hook(hook: Hook) }

    #[serde(rename_all = "snake_case")]
    enum Hook = hooks::Hook { BeforeDrain, AfterDrain, BeforeTerminate, AfterTerminate }

    #[serde(rename_all = "snake_case")]
    enum Call = action::Call {
        EnterStandby(instance: String),
        ExitStandby(instance: String),
        Deregister(instance: String),
        Register(instance: String),
        Terminate(instance: String),
        CompleteHook(instance: String),
        RaiseDesired(instance: String),
        ForgetGrowth(instance: String),
        LowerDesired(instance: String),
        Marks(instance: String),
        Evict(instance: String),
        Labels(pod: PodRef),
        Process(group: String, process: Process),
        Max(group: String),
        Barrier(group: String),
        #[serde(rename = "command")]
        RunScript(instance: String, point: HookPoint),
        BeforeRole(role: Role),
    }

    #[serde(tag = "result", rename_all = "snake_case")]
    enum Outcome = action::Outcome {
        Acknowledged, Observed, NotApplied { cause: String }, Unknown { cause: String }, Refused { cause: String },
    }

    #[serde(tag = "result", rename_all = "snake_case")]
    enum Eviction = action::Eviction {
        Accepted, Blocked { budget: Option<String>, cause: String }, Retry { cause: String },
    }
}

/// A command's text may hold a secret, so only its digest is stored.
impl Wire<hooks::Script> for String {
    fn store(script: &hooks::Script) -> Self {
        script.digest.clone()
    }

    fn load(self) -> hooks::Script {
        hooks::Script { digest: self, text: None }
    }
}
