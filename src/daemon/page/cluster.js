// @ts-check
// One cluster: what holds it back, its orders, and a tab each for the plan, the latest roll and the earlier ones.
/** @import {Reply} from "./api.js" */
/** @import {Cluster, Report} from "./types.js" */

import { pathOf, watch } from "./api.js";
import { isSilent, takesOrders } from "./dialog.js";
import { h } from "./dom.js";
import { earlierRoll, history } from "./history.js";
import * as orders from "./orders.js";
import { badges, NEEDS_PERSON, policy } from "./overview.js";
import { button, loaded, note, quiet } from "./parts.js";
import { plan } from "./plan.js";
import { roll } from "./roll.js";
import { between, frozen, link, sentence, time } from "./words.js";

export const TABS = { plan: "Plan", roll: "Latest roll", history: "History" };

/** @param {Cluster} cluster */
function notes(cluster) {
  const { error, leader, held_back: heldBack, held_back_by: heldBy, held_back_since: since } = cluster;
  const silence = `This cluster's controller has been silent since ${
    time(cluster.as_of)
  }, and what follows is from then.`;
  const heldFor = since && h("span.quiet", {}, ` Held back for ${between(since, cluster.now)}.`);
  return [
    isSilent(cluster) && note("silent", "bad", silence, " If that lasts, restart the daemon."),
    error && note("error", "bad", sentence(error)),
    leader &&
    note(
      "leader",
      "plain",
      `The replica ${leader} leads, and only that one takes orders. What this one shows may be 30 s old.`,
    ),
    cluster.freezes.map((freeze, nth) => note(`freeze-${nth}`, "busy", frozen(freeze))),
    heldBack && heldBy !== "freeze" &&
    note("held-back", NEEDS_PERSON.includes(heldBy ?? "") ? "warn" : "plain", sentence(heldBack), heldFor),
  ].flat();
}

/** @param {Cluster} cluster */
function latestRoll(cluster) {
  if (!cluster.roll) return quiet("This cluster has had no roll yet.");
  /** @type {Reply<Report>} */
  const reply = watch(pathOf(cluster.name, "status"));
  return loaded(reply, "Reading the roll…", (report) => roll(report, cluster));
}

/** @param {Cluster} cluster @param {string[]} address What follows its name. */
export function clusterScreen(cluster, [tab, id, part]) {
  const isLocked = !takesOrders(cluster);
  const tabs = Object.entries(TABS).map(([name, label]) =>
    h("a", { key: name, href: link(cluster.name, name), "aria-current": name === tab && "page" }, label)
  );
  const body = () => {
    if (tab === "roll") return latestRoll(cluster);
    if (tab === "history") return id ? earlierRoll(cluster, id, part) : history(cluster);
    return plan(cluster);
  };
  return [
    h(
      "div.title",
      {},
      h("h1", { tabindex: -1 }, cluster.name),
      badges(cluster),
      h(
        "div.buttons",
        {},
        button("Replace nodes…", () => orders.replace(cluster), isLocked || Boolean(cluster.leader)),
        cluster.freezes.some(({ by }) => by)
          ? button("Unfreeze…", () => orders.unfreeze(cluster), isLocked)
          : button("Freeze…", () => orders.freeze(cluster), isLocked),
      ),
    ),
    quiet(policy(cluster)),
    notes(cluster),
    h("nav.tabs", { "aria-label": "Views of the cluster" }, tabs),
    h("div", { key: [tab, id, part].join() }, body()),
  ];
}
