// @ts-check
/// <reference lib="dom" />
// The frame of the page: the address, the token, and whether there is contact. It draws everything anew from the latest
// replies, several times a second.
//
// An address is `#CLUSTER/TAB`, or `#CLUSTER/history/ROLL` with `/events` for its events.
/** @import {Reply} from "./api.js" */
/** @import {Cluster} from "./types.js" */

import { forgetUnwanted, lostContact, token, watch } from "./api.js";
import { clusterScreen, TABS } from "./cluster.js";
import { close, drawDialog, orderUnderWay } from "./dialog.js";
import { h, patch } from "./dom.js";
import { overview } from "./overview.js";
import { loaded, note, screenState, tokenField } from "./parts.js";
import { duration, hasEnded, link, time } from "./words.js";

const page = /** @type {HTMLElement} */ (document.getElementById("page"));

/** Names and ids need no escaping, so an address that has any matches nothing. */
const address = () => location.hash.slice(1).split("/").filter(Boolean);

/** @param {Cluster[]} clusters */
function screen(clusters) {
  const [name, ...rest] = address();
  if (!name) return overview(clusters);
  const cluster = clusters.find((cluster) => cluster.name === name);
  if (!cluster) {
    return note("unknown", "warn", `The daemon has no cluster ${name}. `, h("a", { href: "#" }, "See all clusters"));
  }
  if (!Object.hasOwn(TABS, rest[0])) {
    // The choice goes into the address, so that the tab does not change under the reader when the roll ends.
    const { roll } = cluster;
    history.replaceState(null, "", link(name, roll && (!hasEnded(roll.status) || roll.needs_person) ? "roll" : "plan"));
  }
  return clusterScreen(cluster, address().slice(1));
}

function locked() {
  const why = token ? "That is not the daemon's token." : "This daemon needs its token.";
  const where =
    " Enter it at the top. It is in the daemon's tokenFile, in NODEROLL_TOKEN, or in daemon.token in its journal folder.";
  return note("locked", token ? "bad" : "warn", h("b", {}, why), where);
}

/** @param {?string} [settingsError] */
function banners(settingsError) {
  const [lost, order] = [lostContact(), orderUnderWay()];
  const since = lost?.since ? `No contact since ${time(lost.since)}: ` : "No contact: ";
  const age = lost?.since !== undefined &&
    h("span", { "aria-hidden": "true" }, ` What you see is ${duration((Date.now() - lost.since) / 1000)} old.`);
  return [
    lost && note("lost", "bad", h("b", {}, since), `${lost.why}.`, age, " The page keeps trying."),
    settingsError &&
    note(
      "settings-error",
      "warn",
      h("b", {}, "The daemon refused its new settings, and keeps the old: "),
      settingsError,
    ),
    order && note("under-way", "busy", `${order.cluster}: ${order.meanwhile} The daemon has not answered yet.`),
  ];
}

function draw() {
  const focused = document.activeElement;
  /** @type {Reply<Cluster[]>} */
  const reply = watch("clusters");
  const [isLocked, [name]] = [reply.failure?.status === 401, address()];
  const content = isLocked
    ? locked()
    : reply.value || !reply.failure
    ? loaded(reply, "Asking the daemon…", screen)
    : null;
  const isLost = !isLocked && Boolean(lostContact());
  patch(page, [
    h(
      "header",
      {},
      h("nav", { "aria-label": "Where you are" }, h("a.home", { href: "#" }, "noderoll"), name && ` / ${name}`),
      tokenField("token"),
    ),
    h("div", { id: "banners", role: "alert" }, !isLocked && banners(reply.value?.[0]?.settings_error)),
    h(isLost ? "main.old" : "main", { key: "main" }, h("div", { key: name ?? "" }, content)),
  ]);
  document.title = [isLost && "No contact", name, "noderoll"].filter(Boolean).join(" · ");
  drawDialog(reply.value ?? []);
  forgetUnwanted();
  // What had the focus is gone or disabled, and the keyboard would start again from the top of the page.
  const now = document.activeElement;
  const isLeftBehind = now === document.body || now?.matches(":disabled, dialog:not([open]) *");
  if (focused !== document.body && isLeftBehind) {
    const place = document.querySelector("dialog[open] button") ?? page.querySelector("#title h2") ??
      page.querySelector("h1");
    /** @type {?HTMLElement} */ (place)?.focus({ preventScroll: true });
  }
}

addEventListener("redraw", () => queueMicrotask(draw));
addEventListener("hashchange", () => {
  screenState.clear();
  close();
  draw();
});
setInterval(draw, 500);
draw();
