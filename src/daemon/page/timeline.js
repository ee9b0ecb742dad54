// @ts-check
// Each instance's states over time. A pause or a halt is a band across all rows and no part of any bar, and it is
// drawn narrow, so that a weekend's halt does not squeeze the work out of sight.
/** @import {Report, Span, Update} from "./types.js" */

import { h } from "./dom.js";
import { filter, quiet, section, some } from "./parts.js";
import { clock, duration, sentence, time } from "./words.js";

const STATES = ["Pending", "Terminating", "AwaitingReplacement", "Validating", "Done"];
/** The width of each stop, and of all of them at most, as a share of the time spent working. */
const [STOP_SHARE, STOPS_SHARE] = [0.08, 0.4];

/** @typedef {{from: number, to: number}} Stretch */

/** @param {Stretch} one @param {Stretch} other */
const overlap = (one, other) => Math.max(Math.min(one.to, other.to) - Math.max(one.from, other.from), 0);

/** @param {Report} report */
function scaleOf(report) {
  const [start, end] = [Date.parse(report.started), Date.parse(report.runner ? report.as_of : report.last_event)];
  // A stop that still lasts may have begun at the very end, and needs some length to be seen.
  const stops = report.stops.map((stop) => ({
    stop,
    from: Date.parse(stop.since),
    to: stop.until ? Date.parse(stop.until) : end + 1,
  }));
  const working = (/** @type {Stretch} */ span) =>
    span.to - span.from - stops.reduce((sum, stop) => sum + overlap(span, stop), 0);
  const last = Math.max(end, ...stops.map(({ to }) => to));
  const worked = Math.max(working({ from: start, to: last }), 1);
  const stopWidth = worked * Math.min(STOP_SHARE, STOPS_SHARE / stops.length);
  const percent = (/** @type {number} */ at) => {
    const before = { from: start, to: at };
    const stopped = stops.reduce((sum, stop) => sum + overlap(before, stop) / Math.max(stop.to - stop.from, 1), 0);
    return (99 * (working(before) + stopped * stopWidth)) / (worked + stops.length * stopWidth);
  };
  const place = (/** @type {Stretch} */ { from, to }) => ({
    left: `${percent(from)}%`,
    width: `${percent(to) - percent(from)}%`,
  });
  return { end, stops, worked, working, place };
}

/** @typedef {ReturnType<typeof scaleOf>} Scale */

/** The parts of a stretch that lie outside every stop. @param {Stretch} whole @param {Scale} scale */
function outsideStops(whole, { stops }) {
  const cuts = stops.filter((stop) => overlap(whole, stop) > 0);
  const [starts, ends] = [[whole.from, ...cuts.map(({ to }) => to)], [...cuts.map(({ from }) => from), whole.to]];
  return starts.map((from, nth) => ({ from, to: ends[nth] })).filter(({ from, to }) => to > from || !cuts.length);
}

/** One try of an update. What `replace` asks for is worked on during a stop. @param {Span[]} spans @param {number} end @param {Update} update @param {Scale} scale */
function bars(spans, end, update, scale) {
  return spans.flatMap(({ state, since }, nth) => {
    const from = Date.parse(since);
    const whole = { from, to: state === "Done" ? from : spans[nth + 1] ? Date.parse(spans[nth + 1].since) : end };
    const title = `${state}: ${duration((update.requested ? whole.to - from : scale.working(whole)) / 1000)}, from ${
      time(since)
    }`;
    return (update.requested ? [whole] : outsideStops(whole, scale)).map((part) =>
      h(`i.${state}`, { style: scale.place(part), title })
    );
  });
}

/** Its state, with the phase where a state has several. @param {Update} update */
export function stateOf({ state, phase, in_flight: inFlight }) {
  return h(`span.key.${state}`, { key: "state" }, inFlight && phase !== state ? `${state} (${phase})` : state);
}

/** @param {Update} update */
function fate(update) {
  const ending = update.ending === "replaced"
    ? `replaced by ${update.replacement_node ?? update.replacement}`
    : update.ending?.replaceAll("_", " ");
  return [
    ...new Set([
      ending,
      update.requested && "requested",
      update.put_back && "put back",
      update.skipped && "skipped",
      update.forced && "forced",
    ]),
  ].filter(Boolean).join(", ");
}

/** @param {Update} update @param {string} group @param {Scale} scale */
function row(update, group, scale) {
  const earlier = update.earlier_tries.flatMap(({ timeline, put_back: putBack }) => {
    const at = Date.parse(putBack);
    return [
      ...bars(timeline, at, update, scale),
      h("i.PutBack", { style: scale.place({ from: at, to: at }), title: `Put back at ${time(at)}` }),
    ];
  });
  const bands = scale.stops.map((band) =>
    h(`b.stop.${band.stop.kind}`, { style: scale.place(band), title: band.stop.kind })
  );
  return h(
    "div.row",
    { key: update.instance },
    h("span.name", { title: update.instance }, update.node ?? update.instance),
    h("span.group", {}, group),
    h(
      "span.state",
      { title: fate(update) },
      stateOf(update),
      update.ending !== "replaced" && h("span.quiet", {}, ` ${fate(update)}`),
    ),
    h("span.track", {}, bands, earlier, bars(update.timeline, scale.end, update, scale)),
  );
}

/** @param {Report} report */
export function timeline(report) {
  const [scale, { field, matches }] = [scaleOf(report), filter("filter", "Filter by node, instance, group or state")];
  const names = new Map(report.groups.map((group) => [group.name, group.instance_group]));
  const began = (/** @type {Update} */ update) =>
    Date.parse((update.earlier_tries[0] ?? update).timeline[0]?.since) || Number.MAX_VALUE;
  const found = report.updates.filter((it) =>
    matches(`${it.instance} ${it.node} ${it.group} ${it.replacement} ${it.replacement_node} ${it.state}`)
  );
  const ordered = found.map((update) => ({ update, at: began(update) })).sort((one, other) => one.at - other.at);
  const counts = Map.groupBy(report.updates, ({ state }) => state);
  const legend = STATES.map((state) => h(`span.key.${state}`, {}, `${state} ${counts.get(state)?.length ?? 0}`));
  const stops = scale.stops.map(({ stop: { kind, why, since, until }, from, to }) => {
    const lasted = until ? `for ${duration((to - from) / 1000)}, from ${time(since)}` : `since ${time(since)}`;
    return h(
      "li",
      { key: since },
      h(`span.key.stop.${kind}`, {}, `${kind} ${lasted}`),
      h("span.quiet", {}, ` ${why.startsWith("by ") ? why : sentence(why)}`),
    );
  });
  const axis = h(
    "span.axis",
    {},
    h("span", {}, clock(report.started)),
    h("span", {}, `${duration(scale.worked / 1000)} at work`),
  );
  return section(
    "timeline",
    "Timeline",
    h(
      "div.legend",
      {},
      legend,
      report.updates.some((it) => it.earlier_tries.length) && h("span.key.PutBack", {}, "Put back"),
      report.updates.length > 20 && field,
    ),
    h("div.row.head", {}, h("span.name", {}, "Node"), h("span.group", {}, "Group"), h("span.state", {}, "State"), axis),
    some(
      "rows",
      ordered,
      (shown) =>
        h(
          "div",
          { id: "rows" },
          shown.map(({ update }) => row(update, names.get(update.group) ?? update.group, scale)),
        ),
      50,
    ),
    !found.length && quiet("No instance."),
    some("stops", stops, (shown) => h("ul.stops", { id: "stops" }, shown), 10),
  );
}
