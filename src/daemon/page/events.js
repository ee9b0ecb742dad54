// @ts-check
/// <reference lib="dom" />
// A roll's record: its events, and the report for a ticket.
/** @import {Reply} from "./api.js" */
/** @import {EventInWords} from "./types.js" */

import { ask, pathOf, watch } from "./api.js";
import { h, redraw } from "./dom.js";
import { button, filter, loaded, quiet, screenState, some } from "./parts.js";
import { clock, counted, link, sentence, time } from "./words.js";

/** A link could not bring the token, so the report is fetched and then saved. @param {string} cluster @param {string} id */
async function download(cluster, id) {
  try {
    const href = URL.createObjectURL(
      new Blob([await ask(pathOf(cluster, "rolls", id, "report"))], { type: "text/html" }),
    );
    Object.assign(document.createElement("a"), { href, download: `${cluster}-${id}.html` }).click();
    URL.revokeObjectURL(href);
    screenState.delete("download");
  } catch (failure) {
    screenState.set("download", ` The last try failed. ${sentence(/** @type {Error} */ (failure).message)}`);
  }
  redraw();
}

/** @param {string} cluster @param {string} id */
export function recordLinks(cluster, id) {
  const report = h("button.link", { type: "button", onclick: () => download(cluster, id) }, "Download the report");
  return h(
    "span.links",
    {},
    h("a", { href: link(cluster, "history", id, "events") }, "Events"),
    " · ",
    report,
    screenState.get("download"),
  );
}

/** Reading a history is costly, so this is done on request, and says when that was. @param {string} cluster @param {string} id */
export function events(cluster, id) {
  /** @type {Reply<EventInWords[]>} */
  const reply = watch(pathOf(cluster, "rolls", id, "events"), { every: Infinity });
  const [{ field, matches }, onlyNotable] = [filter("event-filter", "Filter the events"), screenState.has("notable")];
  const onchange = () => {
    if (!screenState.delete("notable")) screenState.set("notable", "");
    redraw();
  };
  const draw = (/** @type {EventInWords[]} */ all) => {
    const found = all.filter(({ text, notable }) => (notable || !onlyNotable) && matches(text)).reverse();
    const line = (/** @type {EventInWords} */ { at, text, notable }) =>
      h(notable ? "li.notable" : "li", {}, h("time", { datetime: at, title: time(at) }, time(at)), h("span", {}, text));
    return [
      h(
        "div.legend",
        {},
        field,
        h("label.tick", {}, h("input", { type: "checkbox", id: "notable", onchange }), "Only orders and surprises"),
      ),
      quiet(
        `${counted(found.length, "event")}, newest first, as read at ${clock(reply.at ?? 0)}. `,
        button("Read again", reply.again, reply.isAsking),
      ),
      some("events", found, (shown) => h("ol.events", { id: "events" }, shown.map(line)), 200),
    ];
  };
  return [
    h("h2", {}, "Events of ", h("a", { href: link(cluster, "history", id) }, `roll ${id}`)),
    loaded(reply, "Reading the history…", draw),
  ];
}
