// @ts-check
// The parts of the API's replies that the page reads. /v1/openapi.json describes them in full.

/**
 * @typedef {{since: string, until: ?string, reason: string, by: ?string}} Freeze
 * @typedef {{total: number, replaced: number, in_flight: number, still_stale: number, put_back: number, skipped: number,
 *   forced: number, no_longer_stale: number, gone: number}} Counts
 * @typedef {{id: string, status: string, done: number, total: number, counts: Counts, seconds_left: ?number,
 *   last_event: string, stopped_for: ?string, is_retreating: boolean, needs_person: boolean}} LatestRoll
 * @typedef {{name: string, now: string, as_of: string, auto: boolean, after: string[], after_delay_seconds: number,
 *   stage: number, freezes: Freeze[], next_freeze: ?Freeze, next_window: ?string, error: ?string, held_back: ?string,
 *   held_back_by: ?string, held_back_since: ?string, leader: ?string, drift: ?{checked: string, stale: number},
 *   roll: ?LatestRoll, settings_error: ?string}} Cluster
 */

/**
 * @typedef {{instances: number, from: string, to: string, is_complete: boolean,
 *   differences: {setting: string, from: ?string, to: ?string}[]}} Change
 * @typedef {{name: string, instance_group: string, role: string, changes: Change[]}} Group
 * @typedef {{check: string, object: string, message: string, remedy: string}} Finding
 * @typedef {{settings: string, groups: (Group & {selected: boolean, instances: number, stale: number,
 *   stale_warm: string[], target: string})[], updates: {instance: string, node: ?string, group: string, reason: string}[],
 *   peak_surge: number, estimated_seconds: number, cleans_up: boolean, runs_before_role: boolean,
 *   recommendation: ?{flags: string, estimated_seconds: number, peak_surge: number},
 *   skipped: {group: string, reason: string}[], notes: string[],
 *   workloads: {moved: {workload: string, gap: boolean}[]}, blockers: Finding[], warnings: Finding[]}} Plan
 * @typedef {{planned: string, targets: string, plan: Plan}} Preview
 */

/**
 * @typedef {{state: string, since: string}} Span
 * @typedef {{instance: string, group: string, node: ?string, state: string, phase: ?string, in_flight: boolean,
 *   replacement: ?string, replacement_node: ?string, ending: ?string, waiting_for: ?string, waiting_since: ?string,
 *   deadline: ?string, requested: boolean, skipped: boolean, put_back: boolean, forced: boolean, timeline: Span[],
 *   earlier_tries: {timeline: Span[], put_back: string}[]}} Update
 * @typedef {{kind: string, why: string, since: string, until: ?string}} Stop
 * @typedef {{cause: string, message: string, remedy: string}} Halt
 * @typedef {{cluster: string, roll: string, status: string, started: string, started_by: string, as_of: string,
 *   last_event: string, runner: ?string, seconds_left: ?number, halt: ?Halt, failed_request: ?Halt, paused_by: ?string,
 *   reason: ?string, stop_reason: ?string, settings: ?string, retreat: ?string, counts: Counts, stops: Stop[],
 *   waits: {what: string, since: string, deadline: ?string}[], may_abort_again: boolean, gave_up: string[],
 *   workloads: {workload: string, since: string, moved_from: string[]}[], workloads_done: number, marks: string[],
 *   undone: string[], evidence: string[], overridden_freezes: Freeze[], next: {purpose: string, command: string}[],
 *   groups: (Group & {done: number, total: number, counts: Counts})[], updates: Update[]}} Report
 * @typedef {{roll: string, status: string, started: string, started_by: string, reason: ?string, last_event: string,
 *   counts: Counts}} RollSummary
 * @typedef {{at: string, text: string, notable: boolean}} EventInWords
 */

export {};
