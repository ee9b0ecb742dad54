// @ts-check
/// <reference lib="dom" />
// Names and messages come from clusters, so they only ever enter the page as text.

/**
 * @typedef {{state: string, since: string}} Span
 * @typedef {{instance: string, group: string, node: ?string, state: string, phase: ?string, in_flight: boolean,
 *   replacement: ?string, waiting_for: ?string, timeline: Span[]}} Update
 * @typedef {{cluster: string, roll: string, status: string, started: string, started_by: string, as_of: string,
 *   last_event: string, runner: ?string, seconds_left: ?number, halt: ?{message: string, remedy: string},
 *   paused_by: ?string, waiting_for: string[], gave_up: string[],
 *   groups: {name: string, instance_group: string}[], updates: Update[]}} Report
 * @typedef {{instance_group: string, role: string, stale: number, instances: number, target: string}} GroupDrift
 * @typedef {{name: string, auto: boolean, next_window: ?string, error: ?string, held_back: ?string, leader: ?string,
 *   drift: ?{checked: string, stale: number, groups: GroupDrift[]},
 *   roll: ?{status: string, done: number, total: number}}} Cluster
 */

const STATES = ["Pending", "Terminating", "AwaitingReplacement", "Validating", "Done"];
const ROW_HEIGHT = 24;
const POLL_MS = 1500;

/** @param {string} id */
const part = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {?Report} */
let report = null;
let chosen = location.hash.slice(1);

/** @param {string} tag @param {string} text @param {string} [className] */
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** @param {number} seconds */
function formatDuration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return hours ? `${hours}h${minutes}m` : `${minutes ? `${minutes}m` : ""}${Math.floor(seconds % 60)}s`;
}

/** @param {string} time */
const local = (time) => new Date(time).toLocaleString();

/** @param {Report} shown */
const endOf = (shown) => Date.parse(shown.runner ? shown.as_of : shown.last_event);

/** @param {Update} update @param {number} start @param {number} end */
function track(update, start, end) {
  const share = (/** @type {number} */ span) => `${(99 * span) / Math.max(end - start, 1)}%`;
  const bar = element("span", "", "track");
  update.timeline.forEach(({ state, since }, index) => {
    const [from, next] = [Date.parse(since), update.timeline[index + 1]];
    const to = next ? Date.parse(next.since) : state === "Done" ? from : end;
    const piece = element("i", "", state);
    Object.assign(piece.style, { left: share(from - start), width: share(to - from) });
    piece.title = `${state}: ${formatDuration((to - from) / 1000)}, from ${local(since)}`;
    bar.append(piece);
  });
  return bar;
}

/** Only the rows in view exist, so that 5,000 cost what 50 do. */
function drawRows() {
  if (!report) return;
  const [start, end, wanted] = [Date.parse(report.started), endOf(report), part("filter").value.trim().toLowerCase()];
  const names = new Map(report.groups.map((group) => [group.name, group.instance_group]));
  const updates = report.updates.filter((update) =>
    (update.in_flight || !part("in-flight").checked) &&
    `${update.instance} ${update.node ?? ""} ${update.group} ${update.replacement ?? ""}`.toLowerCase().includes(wanted)
  );
  part("rows").style.height = `${updates.length * ROW_HEIGHT}px`;
  const first = Math.floor(part("viewport").scrollTop / ROW_HEIGHT);
  const rows = updates.slice(first, first + Math.ceil(part("viewport").clientHeight / ROW_HEIGHT) + 1).map((update, index) => {
    const row = element("div", "", "row");
    const outcome = update.replacement ? `replaced by ${update.replacement}` : "";
    const [name, wait] = [element("span", update.node ?? update.instance), element("span", update.waiting_for ?? (update.state === "Done" ? outcome : ""))];
    [name.title, wait.title] = [update.instance, wait.textContent ?? ""];
    row.append(name, element("span", names.get(update.group) ?? update.group), element("span", update.state), element("span", update.phase ?? ""), track(update, start, end), wait);
    row.style.top = `${(first + index) * ROW_HEIGHT}px`;
    return row;
  });
  part("rows").replaceChildren(...rows);
}

function drawRoll() {
  part("roll").hidden = !report;
  if (!report) return;
  const { status, halt, updates, seconds_left: left } = report;
  const count = (/** @type {string} */ state) => updates.filter((update) => update.state === state).length;
  part("title").textContent = `${report.cluster}: ${status}, ${count("Done")} of ${updates.length} done` +
    (left === null ? "" : `, about ${formatDuration(left)} left`);
  const paused = report.paused_by ? [`Paused by ${report.paused_by}`] : [];
  part("facts").textContent = [`Roll ${report.roll}, started ${local(report.started)} by ${report.started_by}`, ...paused, ...report.waiting_for].join(". ");
  part("halt").textContent = [...(halt ? [`${halt.message}. ${halt.remedy}.`] : []), ...report.gave_up].join("\n");
  part("legend").replaceChildren(...STATES.map((state) => element("span", `${state} ${count(state)}`, `key ${state}`)));
  part("axis").replaceChildren(element("span", "0s"), element("span", formatDuration((endOf(report) - Date.parse(report.started)) / 1000)));
  part("pause").disabled = status !== "Running";
  part("resume").disabled = !["Paused", "Halted"].includes(status);
  part("abort").disabled = !["Running", "Paused", "Halted"].includes(status);
  drawRows();
}

/** @param {Cluster[]} clusters @param {Cluster} shown */
function drawClusters(clusters, shown) {
  const buttons = clusters.map(({ name, drift, roll, error }) => {
    const button = element("button", name);
    const facts = [drift ? `${drift.stale} stale` : !roll && "drift unknown", roll && `${roll.status} ${roll.done}/${roll.total}`];
    button.append(element("small", facts.filter(Boolean).join(", "), error || roll?.status === "Halted" ? "error" : ""));
    button.setAttribute("aria-current", String(name === shown.name));
    button.onclick = () => {
      location.hash = chosen = name;
      refresh();
    };
    return button;
  });
  // Replacing a button takes the focus from it, so that is done only for a change.
  if (!buttons.every((button, index) => button.isEqualNode(part("clusters").children[index] ?? null))) {
    part("clusters").replaceChildren(...buttons);
  }
  const { drift, auto, next_window: opens, leader } = shown;
  part("error").textContent = [shown.error, shown.held_back, leader && `The leader is ${leader}.`].filter(Boolean).join("\n");
  part("drift").hidden = !drift;
  if (!drift) return;
  const policy = !auto ? "Drift is only reported." : opens ? `The next window opens ${local(opens)}.` : "Rolls start by themselves.";
  part("drift-summary").textContent = `${drift.stale} stale as of ${local(drift.checked)}. ${policy}`;
  part("drift-groups").replaceChildren(...drift.groups.map((group) => {
    const row = element("tr", "");
    row.append(...[group.instance_group, group.role, `${group.stale} of ${group.instances}`, group.target].map((text) => element("td", text)));
    return row;
  }));
}

/** @param {string} path @param {string} [method] */
async function ask(path, method = "GET") {
  const token = part("token").value.trim();
  const reply = await fetch(`v1/${path}`, { method, headers: token ? { authorization: `Bearer ${token}`, "noderoll-operator": "the page" } : {} });
  if (reply.status === 401) throw new Error("Enter the daemon's token.");
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message);
  return body;
}

/** A command's refusal stays until the next command. */
let refusal = "";

async function refresh() {
  try {
    /** @type {Cluster[]} */
    const clusters = await ask("clusters");
    const shown = clusters.find((cluster) => cluster.name === chosen) ?? clusters[0];
    chosen = shown.name;
    const latest = shown.roll && await ask(`clusters/${encodeURIComponent(shown.name)}/status`);
    if (chosen !== shown.name) return;
    report = latest;
    drawClusters(clusters, shown);
    drawRoll();
    part("notice").textContent = refusal;
  } catch (error) {
    part("notice").textContent = error instanceof TypeError ? "The daemon does not answer." : /** @type {Error} */ (error).message;
  }
}

/** @param {string} command */
async function send(command) {
  if (!report || (command === "abort" && !confirm(`Abort the roll of ${report.cluster}, and put back what it has not terminated?`))) return;
  refusal = await ask(`clusters/${encodeURIComponent(report.cluster)}/${command}`, "POST").then(() => "", (error) => error.message);
  await refresh();
}

part("viewport").onscroll = part("filter").oninput = part("in-flight").onchange = globalThis.onresize = drawRows;
for (const command of ["pause", "resume", "abort"]) part(command).onclick = () => send(command);
drawRoll();
while (true) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

export {};
