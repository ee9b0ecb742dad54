// @ts-check
/// <reference lib="dom" />
// The pieces that several screens use.
/** @import {Content} from "./dom.js" */
/** @import {Reply} from "./api.js" */
/** @import {Counts, Group} from "./types.js" */

import { setToken, token, tokenState } from "./api.js";
import { h, redraw } from "./dom.js";
import { counted, sentence } from "./words.js";

/** @typedef {"good" | "busy" | "warn" | "bad" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = { Running: "busy", Aborting: "warn", Paused: "warn", Halted: "bad", Completed: "good" };

/** What has been typed or unfolded on the present screen. @type {Map<string, string>} */
export const screenState = new Map();

/** @param {string} text @param {Tone} [tone] A roll's status has its own. */
export const badge = (text, tone = TONES[text] ?? "plain") => h(`span.badge.${tone}`, {}, text);

/** @param {string} key @param {Tone} tone @param {Content[]} content */
export const note = (key, tone, ...content) => h(`div.note.${tone}`, { id: key }, ...content);

/** @param {string} id @param {string} title @param {Content[]} content */
export const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), ...content);

/** @param {Content[]} content */
export const quiet = (...content) => h("p.quiet", {}, ...content);

/** @param {string} label @param {() => unknown} onclick @param {boolean} [disabled] */
export const button = (label, onclick, disabled = false) =>
  h("button", { key: label, type: "button", onclick, disabled }, label);

/** @param {Counts} counts */
export function meter({ total, in_flight: inFlight, still_stale: stale }) {
  const share = (/** @type {number} */ count) => ({ width: `${(100 * count) / Math.max(total, 1)}%` });
  const done = h("i.done", { style: share(Math.max(total - inFlight - stale, 0)) });
  return h("div.meter", { "aria-hidden": "true" }, done, h("i.busy", { style: share(inFlight) }));
}

/**
 * Shows the first of many items, and more on request, so that 5,000 cost what 50 do.
 * @template T
 * @param {string} key @param {T[]} items @param {(shown: T[]) => Content} draw @param {number} [first]
 */
export function some(key, items, draw, first = 20) {
  const limit = Number(screenState.get(key) ?? first);
  const more = () => {
    screenState.set(key, String(limit + 200));
    redraw();
  };
  const rest = items.length - limit;
  const label = rest > 200 ? `Show 200 more of ${rest}` : `Show ${rest} more`;
  const unfold = rest > 0 && h("button.more", { type: "button", onclick: more }, label);
  return h("div", { key }, items.length > 0 && draw(items.slice(0, limit)), unfold);
}

/** @param {string} key @param {string[]} lines */
export function list(key, lines) {
  return some(key, lines, (shown) => h("ul", {}, shown.map((line) => h("li", { key: line }, line))), 10);
}

/** On a narrow screen each row becomes a block. @param {string[]} headings @param {[string, Content[]][]} rows */
export function table(headings, rows) {
  const cells = (/** @type {Content[]} */ row) =>
    row.map((cell, nth) => h("td", { "data-label": headings[nth] }, cell));
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  return h("table", {}, head, h("tbody", {}, rows.map(([key, row]) => h("tr", { key }, cells(row)))));
}

/** @param {string} id @param {string} label */
export function filter(id, label) {
  const oninput = (/** @type {InputEvent & {target: HTMLInputElement}} */ { target }) => {
    screenState.set(id, target.value.trim().toLowerCase());
    redraw();
  };
  const wanted = screenState.get(id) ?? "";
  const field = h("input", { id, type: "search", placeholder: label, "aria-label": label, oninput });
  return { field, matches: (/** @type {string} */ text) => text.toLowerCase().includes(wanted) };
}

/**
 * Draws a reply once it is there, and says so if asking for it has failed.
 * @template T
 * @param {Reply<T>} reply @param {string} meanwhile @param {(value: T) => Content} draw
 */
export function loaded({ value, failure }, meanwhile, draw) {
  if (failure?.status || (failure && value === undefined)) return note("failure", "bad", sentence(failure.message));
  return value === undefined ? h("p.quiet", { id: "loading" }, meanwhile) : h("div", { id: "loaded" }, draw(value));
}

/** @param {string} id */
export function tokenField(id) {
  const state = tokenState();
  const words =
    { missing: "Needed for orders", unchecked: "Checking…", wrong: "Wrong token", right: "Accepted" }[state];
  const oninput = (/** @type {InputEvent & {target: HTMLInputElement}} */ { target }) => setToken(target.value);
  const invalid = String(state === "wrong");
  const field = h("input", {
    id,
    type: "password",
    autocomplete: "off",
    value: token,
    oninput,
    "aria-invalid": invalid,
  });
  return h("label.token", {}, "Token", field, h(`span.${state}`, { id: `${id}-state`, role: "status" }, words));
}

/** From what to what each group goes. Groups that change alike share an entry. @param {Group[]} groups */
export function changes(groups) {
  const all = groups.flatMap((group) => group.changes.map((change) => ({ group, change })));
  const alike = Map.groupBy(all, ({ change }) => JSON.stringify([change.differences, change.is_complete]));
  return some("changes", [...alike], (shown) =>
    shown.map(([key, members]) => {
      const { differences, is_complete: isComplete } = members[0].change;
      const count = members.reduce((sum, { change }) => sum + change.instances, 0);
      const names = [...new Set(members.map(({ group }) => group.instance_group))].join(", ");
      const lines = differences.map(({ setting, from, to }) =>
        h(
          "li",
          {},
          `${setting}: `,
          from || to ? [h("code", {}, from ?? "none"), " → ", h("code", {}, to ?? "none")] : "changed, and never shown",
        )
      );
      const remark = !isComplete
        ? "One version could not be read, so more may differ."
        : !lines.length && "No setting differs.";
      return h(
        "div.change",
        { key },
        h("p", {}, `${counted(count, "instance")} of ${names}`),
        h("ul", {}, lines, remark && h("li", {}, remark)),
      );
    }), 5);
}
