// @ts-check
// All clusters at a glance: what needs a person, and then each cluster in the order of promotion.
/** @import {Tone} from "./parts.js" */
/** @import {Cluster} from "./types.js" */

import { isSilent } from "./dialog.js";
import { h } from "./dom.js";
import { badge, meter, quiet, section } from "./parts.js";
import { between, counted, duration, frozen, hasEnded, link, progress, sentence, time } from "./words.js";

/** The reasons for holding back that do not end by themselves. */
export const NEEDS_PERSON = ["preflight", "rejected", "aborted", "unproved"];

/** @param {Cluster} cluster @returns {{tone: Tone, text: string, tab: string}[]} */
function troubles(cluster) {
  const { roll, error, held_back: heldBack, held_back_by: heldBy } = cluster;
  if (isSilent(cluster)) {
    return [{ tone: "bad", text: `Its controller has been silent since ${time(cluster.as_of)}.`, tab: "roll" }];
  }
  /** @type {ReturnType<typeof troubles>} */
  const found = error ? [{ tone: "bad", text: sentence(error), tab: "plan" }] : [];
  if (roll?.needs_person) {
    const why = roll.stopped_for &&
      `${roll.status}${roll.stopped_for.startsWith("by ") ? "" : ":"} ${roll.stopped_for}`;
    const text = sentence(why || "the abort could not put everything back");
    found.push({ tone: roll.status === "Paused" ? "warn" : "bad", text, tab: "roll" });
  }
  if (heldBack && NEEDS_PERSON.includes(heldBy ?? "")) {
    found.push({ tone: "warn", text: sentence(heldBack), tab: "plan" });
  }
  return found;
}

/** @param {Cluster} cluster */
export function badges(cluster) {
  const { roll, drift, error, freezes, held_back_by: heldBy } = cluster;
  const state = () => {
    if (isSilent(cluster)) return badge("Silent", "bad");
    if (roll && !hasEnded(roll.status)) return roll.is_retreating ? badge("Retreating", "warn") : badge(roll.status);
    if (error) return badge("Error", "bad");
    if (!drift || (roll && Date.parse(drift.checked) < Date.parse(roll.last_event))) return badge("Not checked yet");
    return drift.stale ? badge(`${drift.stale} stale`, "warn") : badge("Current", "good");
  };
  return h(
    "span.badges",
    {},
    state(),
    freezes.length > 0 && badge("Frozen", "busy"),
    heldBy && heldBy !== "freeze" && badge("Held back"),
  );
}

/** When the daemon rolls it by itself. @param {Cluster} cluster */
export function policy({ auto, after, after_delay_seconds: delay, next_window: opens, next_freeze: coming }) {
  const upstreams = after.length ? ` ${delay ? `${duration(delay)} ` : ""}after ${after.join(" and ")}` : "";
  const rolls = auto ? `Rolls by itself${upstreams}.` : "Rolls only when asked.";
  return [
    rolls,
    auto && opens && `The next window opens ${time(opens)}.`,
    coming && `A freeze begins ${time(coming.since)}.`,
  ].filter(Boolean).join(" ");
}

/** @param {Cluster} cluster */
function card(cluster) {
  const { name, roll, drift, held_back: heldBack, held_back_by: heldBy, held_back_since: since } = cluster;
  const left = roll?.seconds_left ? `, about ${duration(roll.seconds_left)} left` : "";
  const isWaiting = heldBack && heldBy !== "freeze" && !NEEDS_PERSON.includes(heldBy ?? "");
  const isRolling = roll && !hasEnded(roll.status);
  return h(
    "article.card",
    { key: name },
    h("div.title", {}, h("h3", {}, h("a", { href: link(name) }, name)), badges(cluster)),
    isRolling && [meter(roll.counts), h("p.progress", {}, progress(roll.counts) + left)],
    cluster.freezes.map((freeze) => h("p.freeze", {}, frozen(freeze))),
    isWaiting &&
      h(
        "p.held",
        {},
        sentence(heldBack),
        since && h("span.quiet", {}, ` Held back for ${between(since, cluster.now)}.`),
      ),
    quiet(policy(cluster), cluster.leader && ` The replica ${cluster.leader} leads.`),
    !isRolling && quiet(
      roll
        ? `The last roll ${roll.status === "Completed" ? "completed" : "was aborted"} ${
          between(roll.last_event, cluster.now)
        } ago. `
        : "No roll yet. ",
      drift && `Checked ${between(drift.checked, cluster.now)} ago.`,
    ),
  );
}

/** @param {Cluster[]} clusters */
export function overview(clusters) {
  const ordered = clusters.toSorted((one, other) => one.stage - other.stage);
  const urgent = ordered.flatMap((cluster) => troubles(cluster).map((trouble) => ({ name: cluster.name, ...trouble })));
  urgent.sort((one, other) => Number(other.tone === "bad") - Number(one.tone === "bad"));
  const stages = [...Map.groupBy(ordered, ({ stage }) => stage)];
  const title = (/** @type {number} */ stage) =>
    stages.length === 1 ? counted(clusters.length, "cluster") : `Stage ${stage + 1}`;
  return [
    h("h1", { tabindex: -1 }, "Clusters"),
    urgent.length > 0 && section(
      "attention",
      "Needs a person",
      urgent.map(({ name, tone, text, tab }, nth) =>
        h(
          `div.note.${tone}`,
          { key: `${name} ${tab} ${nth}` },
          h("a", { href: link(name, tab) }, name),
          h("p", {}, text),
        )
      ),
    ),
    h(
      "div.stages",
      {},
      stages.map(([stage, members]) => section(`stage-${stage}`, title(stage), h("div.cards", {}, members.map(card)))),
    ),
  ];
}
