// @ts-check
// A cluster's rolls, and one of the earlier ones.
/** @import {Reply} from "./api.js" */
/** @import {Cluster, Report, RollSummary} from "./types.js" */

import { pathOf, watch } from "./api.js";
import { h } from "./dom.js";
import { events } from "./events.js";
import { badge, loaded, quiet, some, table } from "./parts.js";
import { roll } from "./roll.js";
import { between, link, progress, time } from "./words.js";

/** @param {Cluster} cluster */
export function history({ name, roll: latest }) {
  /** @type {Reply<RollSummary[]>} */
  const reply = watch(pathOf(name, "rolls"), { every: Infinity, version: latest?.id });
  // Only the latest roll can still change, and the cluster's own reply keeps that one current.
  const current = (/** @type {RollSummary} */ it) =>
    it.roll === latest?.id
      ? { ...it, status: latest.status, counts: latest.counts, last_event: latest.last_event }
      : it;
  const cells = (/** @type {RollSummary} */ it) => [
    h("a", { href: link(name, "history", it.roll) }, time(it.started)),
    badge(it.status),
    progress(it.counts),
    between(it.started, it.last_event),
    `${it.started_by}${it.reason ? `: ${it.reason}` : ""}`,
  ];
  const draw = (/** @type {RollSummary[]} */ shown) =>
    table(["Started", "Status", "Result", "Took", "By"], shown.map((it) => [it.roll, cells(it)]));
  return loaded(
    reply,
    "Reading the history…",
    (rolls) =>
      rolls.length ? some("rolls", rolls.map(current).reverse(), draw, 50) : quiet("This cluster has had no roll yet."),
  );
}

/** @param {Cluster} cluster @param {string} id @param {string} [part] */
export function earlierRoll(cluster, id, part) {
  if (part === "events") return events(cluster.name, id);
  const isLatest = id === cluster.roll?.id;
  /** @type {Reply<Report>} */
  const reply = isLatest
    ? watch(pathOf(cluster.name, "status"))
    : watch(pathOf(cluster.name, "rolls", id), { every: Infinity });
  return loaded(reply, "Reading the roll…", (report) => roll(report, isLatest ? cluster : null));
}
