// @ts-check
// Times, counts and names in words.
/** @import {Counts, Freeze} from "./types.js" */

const TIME = new Intl.DateTimeFormat(undefined, {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
});
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string | number} at */
export const time = (at) => TIME.format(new Date(at));

/** @param {string | number} at */
export const clock = (at) => CLOCK.format(new Date(at));

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const [days, hours, minutes] = [
    Math.floor(whole / 86400),
    Math.floor(whole / 3600) % 24,
    Math.floor(whole / 60) % 60,
  ];
  if (days) return hours ? `${days}d ${hours}h` : `${days}d`;
  if (hours) return minutes ? `${hours}h ${minutes}m` : `${hours}h`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/** @param {string} start @param {string} end */
export const between = (start, end) => duration((Date.parse(end) - Date.parse(start)) / 1000);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** The daemon's messages are clauses. @param {string} text */
export const sentence = (text) =>
  text.replace(
    /^(a|an|the|it|nothing|no|there|this|that|preflight|cannot) /,
    (word) => word[0].toUpperCase() + word.slice(1),
  ).replace(
    /\.?$/,
    ".",
  );

/** As `status` says it, since "done" alone would not tell whether an instance was replaced. @param {Counts} counts */
export function progress(counts) {
  /** @type {[number, string][]} */
  const others = [
    [counts.in_flight, "in flight"],
    [counts.forced, "forced"],
    [counts.put_back, "put back"],
    [counts.skipped, "skipped"],
    [counts.no_longer_stale, "no longer stale"],
    [counts.gone, "gone"],
    [counts.still_stale, "still stale"],
  ];
  const rest = others.filter(([count]) => count).map(([count, words]) => `${count} ${words}`);
  return [`${counts.replaced} of ${counts.total} replaced`, ...rest].join(", ");
}

/** @param {Freeze} freeze */
export function frozen({ until, by, reason }) {
  return `Frozen until ${until ? time(until) : "further notice"} by ${by ?? "the daemon's settings"}: ${reason}`;
}

/** @param {string} status */
export const hasEnded = (status) => status === "Completed" || status === "Aborted";

/** An address within the page. @param {string[]} parts */
export const link = (...parts) => `#${parts.map(encodeURIComponent).join("/")}`;
