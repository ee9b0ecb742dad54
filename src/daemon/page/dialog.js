// @ts-check
/// <reference lib="dom" />
// The dialog in which an order is confirmed, sent and answered. `orders.js` says what each order asks.
/** @import {Content} from "./dom.js" */
/** @import {Cluster} from "./types.js" */

import { ask, Failure, lostContact, pathOf, refreshAll, tokenState } from "./api.js";
import { h, patch, redraw } from "./dom.js";
import { button, note, tokenField } from "./parts.js";
import { sentence } from "./words.js";

/** A controller shows that it is alive every 10 s. */
const SILENT_MS = 30_000;

/**
 * @typedef {object} Order
 * @property {string} cluster
 * @property {string} verb The end of its route.
 * @property {string} roll The roll that was on the screen when the dialog was opened, or "" if there was none.
 * @property {string} title
 * @property {string} label Its button.
 * @property {string} meanwhile
 * @property {boolean} [isDangerous]
 * @property {(cluster: Cluster) => Content} content
 * @property {(form: FormData) => object} body
 * @property {(refusedAt: string) => boolean} [isRefusalOver] Whether a refusal by preflight has lost its cause.
 * @property {(cluster: Cluster) => string | false} [whyOutdated] For what the daemon does not check.
 * @property {string} [leadsTo] The address to show afterwards.
 */

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("order"));

/** @type {?{order: Order, isSending: boolean, isShown: boolean, asksToken: boolean, failure?: Failure, failedAt?: string}} */
let current = null;

/** @param {Order} order */
export function open(order) {
  patch(dialog, []);
  current = { order, isSending: false, isShown: true, asksToken: tokenState() !== "right" };
  redraw();
}

/** An order that has been sent cannot be taken back, so the page goes on showing that it is under way. */
export function close() {
  current = current?.isSending ? Object.assign(current, { isShown: false }) : null;
  redraw();
}

export const orderUnderWay = () => current?.isSending ? current.order : null;

/** @param {Cluster} cluster */
export const isSilent = (cluster) => Date.parse(cluster.now) - Date.parse(cluster.as_of) > SILENT_MS;

/** Nobody should give an order on the strength of old data, or two at once. @param {Cluster} cluster */
export const takesOrders = (cluster) => !lostContact() && !isSilent(cluster) && !orderUnderWay();

/** @param {HTMLFormElement} form @param {Cluster} cluster */
async function send(form, cluster) {
  const sent = current;
  if (!sent || !takesOrders(cluster) || sent.order.whyOutdated?.(cluster)) return;
  const { order } = sent;
  try {
    const body = { ...order.body(new FormData(form)), roll: order.roll };
    Object.assign(sent, { isSending: true, failure: undefined });
    redraw();
    const answer = await ask(pathOf(order.cluster, order.verb), { body });
    if (answer.roll === null) throw new Failure(`there is nothing to ${order.verb}`, 200);
    current = null;
    if (order.leadsTo && sent.isShown) location.hash = order.leadsTo;
  } catch (error) {
    const failure = error instanceof Failure ? error : new Failure(/** @type {Error} */ (error).message, 400);
    Object.assign(sent, { isSending: false, isShown: true, failure, failedAt: cluster.now });
    sent.asksToken ||= failure.status === 401;
  }
  refreshAll();
  redraw();
}

/** Why the order cannot be sent or was not carried out, for as long as that holds. @param {Cluster} cluster */
function trouble(cluster) {
  if (!current || current.isSending) return null;
  const { order, failure, failedAt = "" } = current;
  if (lostContact() || isSilent(cluster)) return "There is no contact with the daemon, so nothing can be sent now.";
  const outdated = order.whyOutdated?.(cluster);
  if (outdated) return outdated;
  if (failure?.status === 401) {
    const state = tokenState();
    return state === "missing"
      ? "Nothing was done: this needs the daemon's token."
      : state === "wrong" && "Nothing was done: that is not the daemon's token.";
  }
  if (!failure || (failure.status === 422 && order.isRefusalOver?.(failedAt))) return null;
  return failure.status
    ? sentence(failure.message)
    : "No answer came, so this may or may not have been done. Close this and look, before you send it again.";
}

/** @param {Cluster[]} clusters */
export function drawDialog(clusters) {
  const cluster = clusters.find(({ name }) => name === current?.order.cluster);
  if (!current?.isShown || !cluster) return dialog.close();
  const { order, isSending, asksToken } = current;
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    send(/** @type {HTMLFormElement} */ (event.target), cluster);
  };
  const why = trouble(cluster);
  const style = order.isDangerous ? "danger" : "primary";
  const confirm = h(`button.${style}`, {
    id: "confirm",
    disabled: !takesOrders(cluster) || Boolean(order.whyOutdated?.(cluster)),
    "aria-busy": String(isSending),
  }, isSending ? order.meanwhile : order.label);
  patch(dialog, [h(
    "form",
    { onsubmit },
    h("h2", { id: "order-title" }, order.title),
    order.content(cluster),
    asksToken && tokenField("order-token"),
    h("div", { key: "trouble", role: "alert" }, why && note("order-error", "bad", why)),
    h("div.buttons", {}, button(isSending ? "Hide" : "Cancel", close), confirm),
  )]);
  if (!dialog.open) dialog.showModal();
}

dialog.oncancel = close;
