// @ts-check
// One roll: how it stands, what it waits for, and what it has changed.
/** @import {Cluster, Halt, Report} from "./types.js" */

import { takesOrders } from "./dialog.js";
import { h } from "./dom.js";
import { recordLinks } from "./events.js";
import * as orders from "./orders.js";
import { badge, button, changes, list, meter, note, quiet, section, some } from "./parts.js";
import { stateOf, timeline } from "./timeline.js";
import { between, clock, counted, duration, frozen, hasEnded, progress, sentence, time } from "./words.js";

/** @type {Record<string, string>} */
const ROLES = { bastion: "Bastions", "control-plane": "Control plane", apiserver: "API servers", node: "Workers" };

/** @param {Report} report @param {boolean} isLocked */
function controls(report, isLocked) {
  const { status } = report;
  const isStopped = status === "Paused" || status === "Halted" || (status === "Running" && !report.runner);
  const abort = button(
    report.may_abort_again ? "Try the abort again…" : "Abort…",
    () => orders.abort(report),
    isLocked,
  );
  if (hasEnded(status) || status === "Aborting") return report.may_abort_again && abort;
  return [
    isStopped
      ? button("Resume…", () => orders.resume(report), isLocked)
      : button("Pause…", () => orders.pause(report), isLocked),
    abort,
  ];
}

/** The ways on that `status` prints. One that resumes with flags can be taken from here. @param {Report} report @param {boolean} isLocked */
function nextSteps(report, isLocked) {
  const steps = report.next.map(({ purpose, command }) => {
    const flags = command.match(/^noderoll resume \S+ (.+)/)?.[1];
    return h(
      "li",
      { key: command },
      `${purpose}: `,
      h("code", {}, command),
      " ",
      flags && button("Do this…", () => orders.resume(report, flags), isLocked),
    );
  });
  return steps.length > 0 && h("ul.steps", {}, steps);
}

/** @param {Report} report @param {?boolean} isLocked Absent for a roll that takes no orders. */
function verdict(report, isLocked) {
  const { status, halt, failed_request: request, paused_by: pausedBy, stop_reason: reason, gave_up: gaveUp } = report;
  const halted = (/** @type {string} */ lead, /** @type {Halt} */ { cause, message, remedy }) => [
    h("p", {}, h("b", {}, lead), " ", h("code", {}, cause), ` ${sentence(message)}`),
    h("p", {}, sentence(remedy)),
  ];
  const lines = [
    report.retreat && h("p", {}, h("b", {}, "Retreating. "), sentence(report.retreat)),
    pausedBy && h("p", {}, h("b", {}, "Paused"), ` by ${pausedBy}${reason ? `: ${reason}` : "."}`),
    status.startsWith("Abort") && reason && h("p", {}, `Why it was aborted: ${reason}`),
    !report.runner && ["Running", "Aborting"].includes(status) &&
    h("p", {}, `This daemon is not running it. Its last event was at ${time(report.last_event)}.`),
    halt && halted(status === "Halted" ? "Halted" : "It had halted", halt),
    request && halted("The last request to replace stopped short", request),
    gaveUp.length > 0 && [h("p", {}, h("b", {}, "It gave up on putting these back:")), list("gave-up", gaveUp)],
    isLocked !== null && nextSteps(report, isLocked),
  ].flat();
  return lines.some(Boolean) && note("verdict", halt || gaveUp.length ? "bad" : "warn", lines);
}

/** The roles, in the order in which they are rolled. @param {Report} report */
function phases(report) {
  const roles = [...Map.groupBy(report.groups, ({ role }) => role)].map(([role, groups]) => {
    const sum = (/** @type {"total" | "replaced" | "in_flight" | "still_stale"} */ count) =>
      groups.reduce((sum, { counts }) => sum + counts[count], 0);
    const counts = {
      ...report.counts,
      total: sum("total"),
      in_flight: sum("in_flight"),
      still_stale: sum("still_stale"),
    };
    const busy = groups.filter(({ counts }) => counts.in_flight).map((group) => group.instance_group);
    return h(
      "li",
      { key: role, "aria-current": busy.length > 0 && "step" },
      h(
        "p",
        {},
        h("b", {}, ROLES[role] ?? role),
        h("span.quiet", {}, ` ${sum("replaced")} of ${counts.total}${busy.length ? `, now ${busy.join(", ")}` : ""}`),
      ),
      meter(counts),
    );
  });
  return h("ol.phases", { id: "phases" }, roles);
}

/** @param {Report} report */
function waits(report) {
  const lasted = (/** @type {?string} */ since, /** @type {?string} */ deadline) =>
    report.runner && since &&
    h(
      "span.quiet",
      {},
      ` ${between(since, report.as_of)} so far${deadline ? `; gives up at ${clock(deadline)}` : ""}.`,
    );
  const updates = report.updates.filter((update) => update.in_flight || update.deadline);
  const lead = report.runner ? "Waits for" : "Last waited for";
  const ofUpdates = some("in-flight", updates, (shown) =>
    shown.map((update) =>
      h(
        "div.wait",
        { key: update.instance },
        h("p", {}, h("b", {}, update.node ?? update.instance), " ", stateOf(update)),
        h("p", {}, `${lead} ${update.waiting_for}.`, lasted(update.waiting_since, update.deadline)),
      )
    ), 10);
  const own = report.waits.map(({ what, since, deadline }) =>
    h("div.wait", { key: what.split(" waits for ")[0] }, h("p", {}, sentence(what), lasted(since, deadline)))
  );
  return section(
    "waits",
    "In progress",
    ofUpdates,
    own,
    !updates.length && !own.length && quiet("No instance is in flight."),
  );
}

/** @param {Report} report */
function workloads({ workloads, workloads_done: done, runner, as_of: now }) {
  const followed = some("workloads", workloads, (shown) =>
    shown.map(({ workload, since, moved_from: nodes }) => {
      const from = nodes.length
        ? `Moved from ${nodes.slice(0, 3).join(", ")}${nodes.length > 3 ? ` and ${nodes.length - 3} more` : ""}`
        : "Moved";
      return h(
        "div.wait",
        { key: workload },
        h("p", {}, h("b", {}, workload)),
        quiet(from, runner ? `, ${between(since, now)} ago.` : "."),
      );
    }), 10);
  const rest = done
    ? `${counted(done, "workload")} moved earlier, and no longer ${done === 1 ? "holds" : "hold"} the roll.`
    : "No pod has been moved yet.";
  return section("workloads", "Workloads being followed", followed, (done > 0 || !workloads.length) && quiet(rest));
}

/** Every stale worker has the soft taint, which would bury the rest. @param {string[]} lines */
const taintsLast = (lines) =>
  lines.toSorted((one, other) =>
    Number(/: soft-taint( removed)?$/.test(one)) - Number(/: soft-taint( removed)?$/.test(other))
  );

/** @param {Report} report */
function marks({ status, marks, undone }) {
  const listed = (/** @type {string} */ id, /** @type {string} */ title, /** @type {string[]} */ lines) =>
    section(id, title, lines.length ? list(id, taintsLast(lines)) : quiet("Nothing."));
  return h(
    "div.columns",
    { key: "marks" },
    listed("marks", hasEnded(status) ? "Not put back" : "Changed, and to be put back", marks),
    listed("undone", "Put back", undone),
  );
}

/** @param {Report} report @param {?Cluster} cluster Absent for an earlier roll. */
export function roll(report, cluster) {
  const { status, seconds_left: left } = report;
  const isLocked = cluster && (!takesOrders(cluster) || Boolean(cluster.leader));
  const took = hasEnded(status)
    ? `, in ${between(report.started, report.last_event)}`
    : left === null
    ? ""
    : `, about ${duration(left)} left`;
  return [
    h(
      "div.title",
      { id: "title" },
      badge(status),
      h("h2", { tabindex: -1 }, progress(report.counts) + took),
      h("div.buttons", { id: "controls" }, isLocked !== null && controls(report, isLocked)),
    ),
    h(
      "p.quiet",
      { id: "facts" },
      `Roll ${report.roll}, started ${time(report.started)} by ${report.started_by}${
        report.reason ? `: ${report.reason}` : "."
      } `,
      recordLinks(report.cluster, report.roll),
    ),
    report.evidence.map((evidence) => h("p.quiet.evidence", {}, `Promoted: ${evidence}.`)),
    report.overridden_freezes.map((freeze) => h("p.quiet.override", {}, `It overrides a freeze. ${frozen(freeze)}`)),
    verdict(report, isLocked),
    phases(report),
    !hasEnded(status) && h("div.columns", { key: "now" }, waits(report), workloads(report)),
    timeline(report),
    marks(report),
    report.groups.some((group) => group.changes.length) &&
    section("changes", "What it changes", changes(report.groups)),
    report.settings && section("settings", "Settings", h("p", {}, h("code", {}, report.settings))),
  ];
}
