// @ts-check
/// <reference lib="dom" />
// Talking to the daemon. A screen names what it needs each time it is drawn, and this file keeps those replies current
// and knows when they no longer are.

import { redraw } from "./dom.js";

/** A live reply is asked for this often. */
const POLL_MS = 1000;
/** One that is older than this is not shown as live, whatever the reason: a hung daemon gives no error at all. */
const FRESH_MS = 6000;
const PATIENCE_MS = 10_000;
/** For planning, reading a history, and orders. */
const LONG_PATIENCE_MS = 180_000;
const RETRY_MS = 3000;

export class Failure extends Error {
  /** `status` is absent if it was not the daemon that answered. @param {string} message @param {number} [status] */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export let token = sessionStorage.getItem("noderoll-token") ?? "";

/** @param {string} text */
export function setToken(text) {
  sessionStorage.setItem("noderoll-token", token = text.trim());
  for (const watched of replies.values()) watched.due = watched.failure ? 0 : watched.due;
  redraw();
}

/** @param {string} path @param {{body?: object, patience?: number}} [options] With a body, it is a POST. */
export async function ask(path, { body, patience = LONG_PATIENCE_MS } = {}) {
  const headers = new Headers({ "noderoll-operator": "the page" });
  // A header cannot hold every character. What is left of such a token is wrong, and is called so.
  if (token) headers.set("authorization", `Bearer ${token.replace(/[^ -~]/g, "?")}`);
  if (body) headers.set("content-type", "application/json");
  const request = {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(patience),
  };
  const [reply, text] = await fetch(`v1/${path}`, request)
    .then(async (reply) => /** @type {const} */ ([reply, await reply.text()]))
    .catch(() => Promise.reject(new Failure("the daemon does not answer")));
  const parsed = parse(text);
  if (reply.ok && (parsed !== undefined || path.endsWith("/report"))) return parsed ?? text;
  if (parsed?.kind) throw new Failure(parsed.message, reply.status);
  throw new Failure(`something in front of the daemon answers HTTP ${reply.status}`);
}

/** @param {string} text */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * @template T
 * @typedef {{value?: T, failure?: Failure, at?: number, isAsking: boolean, again: () => void}} Reply
 */
/** @typedef {Reply<unknown> & {isLive: boolean, isWanted: boolean, due: number}} Watched */

/** @type {Map<string, Watched>} */
const replies = new Map();

/**
 * The latest reply to a request that is repeated `every` so many milliseconds. A new `version` starts it afresh.
 * @template T
 * @param {string} path @param {{every?: number, body?: object, version?: string}} [options] @returns {Reply<T>}
 */
export function watch(path, { every = POLL_MS, body, version } = {}) {
  const key = JSON.stringify([path, body, version]);
  /** @type {Watched} */
  const watched = replies.get(key) ??
    { isLive: every === POLL_MS, isWanted: true, isAsking: false, due: 0, again() {} };
  replies.set(key, watched);
  watched.isWanted = true;
  watched.again = () => {
    watched.due = 0;
    redraw();
  };
  if (!watched.isAsking && watched.due <= Date.now()) refresh(watched, path, every, body);
  return /** @type {Reply<T>} */ (watched);
}

/** @param {Watched} watched @param {string} path @param {number} every @param {object} [body] */
async function refresh(watched, path, every, body) {
  const tokenSent = token;
  [watched.isAsking, watched.due] = [true, Infinity];
  try {
    const value = await ask(path, { body, patience: watched.isLive ? PATIENCE_MS : LONG_PATIENCE_MS });
    Object.assign(watched, { value, failure: undefined, at: Date.now() });
  } catch (failure) {
    watched.failure = /** @type {Failure} */ (failure);
  }
  const pause = token !== tokenSent ? 0 : watched.failure ? Math.min(every, RETRY_MS) : every;
  [watched.isAsking, watched.due] = [false, Math.min(watched.due, Date.now() + pause)];
  redraw();
}

/** After each drawing: forgets what no screen has asked for, so that it cannot come back later as if it were new. */
export function forgetUnwanted() {
  for (const [key, watched] of replies) {
    if (!watched.isWanted) replies.delete(key);
    watched.isWanted = false;
  }
}

export function refreshAll() {
  for (const watched of replies.values()) watched.due = 0;
}

/** Absent while everything that is shown as live is so. `since` is absent if there has never been an answer. */
export function lostContact() {
  const isOld = (/** @type {Watched} */ { at }) => at !== undefined && Date.now() - at > FRESH_MS;
  const hasFailed = (/** @type {Watched} */ { failure, at }) =>
    failure && (!failure.status || (at && failure.status !== 401));
  const lost = [...replies.values()].find((watched) => watched.isLive && (hasFailed(watched) || isOld(watched)));
  return lost && { since: lost.at, why: lost.failure?.message ?? "the daemon does not answer" };
}

/** @returns {"missing" | "unchecked" | "wrong" | "right"} */
export function tokenState() {
  if (!token) return "missing";
  /** @type {Reply<{valid: boolean}>} */
  const { value, failure } = watch("token", { every: RETRY_MS, version: token });
  if (failure?.status === 401 || value?.valid === false) return "wrong";
  return value ? "right" : "unchecked";
}

/** @param {string} cluster @param {string[]} parts */
export const pathOf = (cluster, ...parts) => ["clusters", cluster, ...parts].map(encodeURIComponent).join("/");
