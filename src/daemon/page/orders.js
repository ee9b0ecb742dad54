// @ts-check
/// <reference lib="dom" />
// The orders that a person can give, each as a dialog.
/** @import {Reply} from "./api.js" */
/** @import {Cluster, Preview, Report} from "./types.js" */

import { open } from "./dialog.js";
import { h } from "./dom.js";
import { settingsOf } from "./flags.js";
import { quiet } from "./parts.js";
import { counted, duration, frozen, link, time } from "./words.js";

/** @param {string} name @param {string} label @param {Record<string, unknown>} [attributes] */
function field(name, label, attributes = {}) {
  return h(
    "label.field",
    { key: name },
    label,
    h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }),
  );
}

/** @param {string} name @param {string} label @param {boolean} [required] */
function tick(name, label, required = false) {
  return h("label.tick", { key: name }, h("input", { type: "checkbox", name, required }), label);
}

const reasonField = (required = false) =>
  field("reason", required ? "Reason" : "Reason, for the history (optional)", { maxlength: 1000, required });

/** @param {string} example @param {string} [value] */
const flagsField = (example, value = "") =>
  field("flags", "Flags, as on the command line (optional)", { placeholder: example, value });

/** @param {Cluster} cluster */
const overrideField = (cluster) =>
  cluster.freezes.length > 0 &&
  tick("overrideFreeze", `Override the freeze. ${cluster.freezes.map(frozen).join(". ")}`, true);

/** What the usual fields say. An empty one says nothing. @param {FormData} form */
function usual(form) {
  const reason = String(form.get("reason") ?? "").trim() || undefined;
  return {
    ...settingsOf(String(form.get("flags") ?? "")),
    ...(reason && { reason }),
    ...(form.has("overrideFreeze") && { overrideFreeze: true }),
  };
}

/** @param {Cluster} cluster */
const about = (cluster) => ({ cluster: cluster.name, roll: cluster.roll?.id ?? "", body: usual });

/** @param {Report} report */
const aboutRoll = (report) => ({ cluster: report.cluster, roll: report.roll, body: usual });

/**
 * `flags` are those with which the plan was made, and `latest` gives the plan as it is by now.
 * @param {Cluster} cluster @param {Preview} preview @param {string} flags @param {() => Reply<Preview>} latest
 */
export function start(cluster, preview, flags, latest) {
  const { updates, estimated_seconds: seconds } = preview.plan;
  const checks = () => [...new Set(latest().value?.plan.blockers.map(({ check }) => check))];
  open({
    ...about(cluster),
    verb: "roll",
    title: `Roll ${cluster.name}`,
    label: "Start the roll",
    meanwhile: "Starting…",
    leadsTo: link(cluster.name, "roll"),
    content: (now) => [
      h(
        "p",
        {},
        `This replaces ${counted(updates.length, "instance")}, in about ${
          duration(seconds)
        }. It does not wait for a maintenance window.`,
      ),
      flags && h("p", {}, "With ", h("code", {}, flags)),
      cluster.after.length > 0 && h("p", {}, `Nor does it wait for ${cluster.after.join(" or ")}.`),
      reasonField(),
      checks().map((check) => tick(`ignore-${check}`, `Roll in spite of what preflight's check "${check}" has found`)),
      overrideField(now),
    ],
    body: (form) => {
      const [settings, ignored] = [settingsOf(flags), checks().filter((check) => form.has(`ignore-${check}`))];
      const ignoring = ignored.length > 0 && { ignorePreflight: [settings.ignorePreflight ?? [], ignored].flat() };
      return { ...settings, ...usual(form), ...ignoring, targets: preview.targets };
    },
    isRefusalOver: (refusedAt) => {
      const { value } = latest();
      // The time of the refusal is known only to within a poll.
      return value !== undefined && Date.parse(value.planned) > Date.parse(refusedAt) + 2000 &&
        !value.plan.blockers.length;
    },
  });
}

/** @param {Report} report */
export function pause(report) {
  const content = () => [
    h("p", {}, `Roll ${report.roll} stops where it is, even in a drain, until someone resumes it.`),
    reasonField(),
  ];
  open({
    ...aboutRoll(report),
    verb: "pause",
    title: `Pause the roll of ${report.cluster}`,
    label: "Pause",
    meanwhile: "Pausing…",
    content,
  });
}

/** @param {Report} report @param {string} [flags] */
export function resume(report, flags) {
  const content = (/** @type {Cluster} */ now) => [
    h(
      "p",
      {},
      `Roll ${report.roll} goes on now, with the targets that its groups have now. It does not wait for a maintenance window.`,
    ),
    reasonField(),
    flagsField("--skip NODE", flags),
    overrideField(now),
  ];
  open({
    ...aboutRoll(report),
    verb: "resume",
    title: `Resume the roll of ${report.cluster}`,
    label: "Resume",
    meanwhile: "Resuming…",
    content,
  });
}

/** @param {Report} report */
export function abort(report) {
  const what = report.may_abort_again
    ? "tries again to put back what its abort left"
    : "ends for good, and puts back every instance that it has not terminated";
  const content =
    () => [h("p", {}, `Roll ${report.roll} ${what}.`), reasonField(), flagsField("--validation-timeout 30m")];
  open({
    ...aboutRoll(report),
    verb: "abort",
    title: `Abort the roll of ${report.cluster}`,
    label: "Abort",
    meanwhile: "Aborting…",
    isDangerous: true,
    content,
  });
}

/** @param {Cluster} cluster */
export function replace(cluster) {
  open({
    ...about(cluster),
    verb: "replace",
    title: `Replace nodes of ${cluster.name}`,
    label: "Replace",
    meanwhile: "Planning…",
    leadsTo: link(cluster.name, "roll"),
    content: (now) => [
      h("p", {}, "They are replaced now, stale or not. A pause or a halt of an unfinished roll stays in place."),
      field("nodes", "Node names or instance ids", { required: true }),
      reasonField(),
      flagsField("--ignore-preflight alert"),
      overrideField(now),
    ],
    body: (form) => ({ ...usual(form), instance: String(form.get("nodes")).split(/[\s,]+/).filter(Boolean) }),
  });
}

/** @param {Cluster} cluster */
export function freeze(cluster) {
  open({
    ...about(cluster),
    verb: "freeze",
    title: `Freeze ${cluster.name}`,
    label: "Freeze",
    meanwhile: "Freezing…",
    content: () => [
      h("p", {}, "No roll starts. One that is running finishes the instances in progress, and pauses."),
      reasonField(true),
      field("until", "Until, in your own time zone (optional)", { type: "datetime-local" }),
    ],
    body: (form) => ({
      ...usual(form),
      until: form.get("until") ? new Date(String(form.get("until"))).toISOString() : null,
    }),
  });
}

/** @param {Cluster} cluster */
export function unfreeze(cluster) {
  const own = (/** @type {Cluster} */ { freezes }) => JSON.stringify(freezes.filter(({ by }) => by));
  const whyOutdated = (/** @type {Cluster} */ now) =>
    own(now) !== own(cluster) && "The freeze has changed meanwhile. Close this, and look again.";
  const content = (/** @type {Cluster} */ now) => [
    now.freezes.filter(({ by }) => by).map((freeze) => h("p", {}, frozen(freeze))),
    now.freezes.filter(({ by }) => !by).map(({ until }) =>
      quiet(`The freeze in the daemon's settings stays until ${time(until ?? 0)}.`)
    ),
    now.auto && quiet("The daemon may start a roll at once."),
  ];
  open({
    ...about(cluster),
    verb: "unfreeze",
    whyOutdated,
    title: `Unfreeze ${cluster.name}`,
    label: "Unfreeze",
    meanwhile: "Unfreezing…",
    content,
  });
}
