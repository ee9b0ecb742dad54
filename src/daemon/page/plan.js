// @ts-check
/// <reference lib="dom" />
// The roll that would start now: what is stale, what would change, what preflight finds, and how long it would take.
/** @import {Reply} from "./api.js" */
/** @import {Cluster, Finding, Plan, Preview} from "./types.js" */

import { pathOf, watch } from "./api.js";
import { takesOrders } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { settingsOf } from "./flags.js";
import * as orders from "./orders.js";
import { button, changes, filter, list, loaded, note, quiet, screenState, section, some, table } from "./parts.js";
import { between, counted, duration, hasEnded, link, sentence } from "./words.js";

const REPLAN_MS = 5000;

/** @param {string} flags */
function planWith(flags) {
  try {
    settingsOf(flags);
    screenState.set("flags", flags.trim()).set("typed flags", flags.trim()).delete("bad flags");
  } catch (error) {
    screenState.set("bad flags", /** @type {Error} */ (error).message);
  }
  redraw();
}

/** @param {string} key @param {"bad" | "warn"} tone @param {Finding[]} found */
function findings(key, tone, found) {
  return some(
    key,
    found,
    (shown) =>
      shown.map(({ check, object, message, remedy }) =>
        h(
          `div.note.${tone}`,
          { key: `${check} ${object}` },
          h("p", {}, h("code", {}, check), " ", h("b", {}, object), `: ${message}.`),
          quiet(`${remedy[0].toUpperCase()}${remedy.slice(1)}.`),
        )
      ),
    10,
  );
}

/** @param {Plan} plan */
function preflight({ blockers, warnings, notes, skipped }) {
  const remarks = [...notes, ...skipped.map(({ group, reason }) => `${group} is left alone: ${reason}.`)];
  const verdict = blockers.length
    ? `Preflight refuses this roll, with ${counted(blockers.length, "blocker")}.`
    : "Preflight finds nothing that stops this roll.";
  return section(
    "preflight",
    "Preflight",
    h("p", {}, verdict),
    findings("blockers", "bad", blockers),
    findings("warnings", "warn", warnings),
    list("notes", remarks),
  );
}

/** @param {Plan} plan */
function groups(plan) {
  const stale = (/** @type {Plan["groups"][0]} */ { stale, instances, stale_warm: warm }) =>
    `${stale} of ${instances}${warm.length ? `, and ${warm.length} warm` : ""}`;
  const draw = (/** @type {Plan["groups"]} */ shown) =>
    table(
      ["Group", "Role", "Stale", "Target"],
      shown.map((group) => [group.name, [group.instance_group, group.role, stale(group), group.target]]),
    );
  return section("groups", "Groups", some("groups", plan.groups.filter(({ selected }) => selected), draw));
}

/** @param {Plan} plan */
function instances(plan) {
  const { field, matches } = filter("stale-filter", "Filter by node, instance or group");
  const names = new Map(plan.groups.map((group) => [group.name, group.instance_group]));
  const found = plan.updates.filter(({ node, instance, group }) => matches(`${node} ${instance} ${group}`));
  const draw = (/** @type {Plan["updates"]} */ shown) =>
    table(
      ["Node", "Instance", "Group", "Why"],
      shown.map((
        { node, instance, group, reason },
      ) => [instance, [node ?? "none", instance, names.get(group), reason]]),
    );
  return section("stale", "Stale instances", plan.updates.length > 20 && field, some("stale", found, draw));
}

/** @param {Plan} plan @param {string} flags */
function estimate({ updates, estimated_seconds: seconds, peak_surge: surge, workloads, recommendation }, flags) {
  const gaps = workloads.moved.filter(({ gap }) => gap).length;
  const figures = [
    [String(updates.length), "to replace"],
    [duration(seconds), "estimated"],
    [String(surge), `extra ${surge === 1 ? "instance" : "instances"} at most`],
    [
      String(workloads.moved.length),
      `${workloads.moved.length === 1 ? "workload moves" : "workloads move"}${gaps ? `, ${gaps} with a gap` : ""}`,
    ],
  ];
  return [
    h("div.figures", { id: "estimate" }, figures.map(([figure, label]) => h("p", {}, h("b", {}, figure), " ", label))),
    recommendation && quiet(
      "With ",
      h("code", {}, recommendation.flags),
      ` it would take ${duration(recommendation.estimated_seconds)}, with ${
        counted(recommendation.peak_surge, "extra instance")
      }. `,
      !flags && button("Plan with those", () => planWith(recommendation.flags)),
    ),
  ];
}

/** @param {string} flags */
function settingsForm(flags) {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    planWith(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("flags")));
  };
  const oninput = (/** @type {InputEvent & {target: HTMLInputElement}} */ { target }) => {
    screenState.set("typed flags", target.value.trim()).delete("bad flags");
    redraw();
  };
  const [label, mistake] = ["Flags, as on the command line", screenState.get("bad flags")];
  const input = h("input", {
    id: "flags",
    oninput,
    name: "flags",
    value: flags,
    "aria-label": label,
    placeholder: `${label}: --max-surge 2`,
    spellcheck: "false",
  });
  return [
    h("form.inline", { onsubmit }, input, h("button", {}, "Plan with these")),
    mistake && note("bad-flags", "bad", sentence(mistake)),
  ];
}

/** @param {Cluster} cluster */
export function plan(cluster) {
  const { name, roll } = cluster;
  if (roll && !hasEnded(roll.status)) {
    return quiet(
      "No other roll can start until ",
      h("a", { href: link(name, "roll") }, `roll ${roll.id}`),
      " has ended.",
    );
  }
  const flags = screenState.get("flags") ?? "";
  /** @type {() => Reply<Preview>} */
  const latest = () =>
    watch(pathOf(name, "plan"), { every: REPLAN_MS, body: flags ? settingsOf(flags) : undefined, version: roll?.id });
  const reply = latest();
  const isUnplanned = (screenState.get("typed flags") ?? "") !== flags;
  const draw = (/** @type {Preview} */ preview) => {
    const { plan } = preview;
    const hasWork = plan.updates.length > 0 || plan.cleans_up || plan.runs_before_role ||
      plan.groups.some((group) => group.stale_warm.length);
    const start = h("button.primary", {
      type: "button",
      disabled: !takesOrders(cluster) || isUnplanned,
      onclick: () => orders.start(cluster, preview, flags, latest),
    }, "Start this roll…");
    return [
      h(
        "div.title",
        {},
        h("h2", {}, hasWork ? "The roll that would start now" : "Nothing is stale"),
        h("span.quiet", {}, `Planned ${between(preview.planned, cluster.now)} ago`),
        h("div.buttons", {}, hasWork && start),
      ),
      isUnplanned &&
      note("unplanned", "warn", "The flags under Settings are not in this plan yet. Plan with them, or clear them."),
      hasWork && [...estimate(plan, flags), preflight(plan)],
      plan.groups.some((group) => group.selected && group.changes.length) &&
      section("changes", "What would change", changes(plan.groups.filter(({ selected }) => selected))),
      groups(plan),
      plan.updates.length > 0 && instances(plan),
    ];
  };
  const needsToken = reply.failure?.status === 401;
  return [
    needsToken
      ? note("failure", "warn", "A plan with flags needs the daemon's token. Enter it at the top.")
      : loaded(reply, "Planning…", draw),
    section(
      "settings",
      "Settings",
      reply.value && h("p", {}, h("code", {}, reply.value.plan.settings)),
      settingsForm(flags),
    ),
  ];
}
