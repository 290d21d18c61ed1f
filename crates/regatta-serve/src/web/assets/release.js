// One release in full: its pauses, why it is unhealthy, its objects, how it differs, and its revisions.

import { resumeButton } from "./actions.js";
import { changeList, driftList } from "./differences.js";
import { h } from "./dom.js";
import { graph, healthLook } from "./graph.js";
import { revisionList } from "./history.js";
import { Lookup } from "./lookup.js";
import { badge } from "./states.js";
import { ago, count, objectName } from "./words.js";

/**
 * @import { Content } from "./dom.js"
 * @import { App, Cell, Pause, Release, Scene, Sighting, State } from "./shapes.js"
 */

/** In these states objects change while the cell stays the same. @type {State[]} */
const RESTLESS = ["applying", "not-ready", "failed", "drifted"];
const POLL = 5000;

/** @type {Lookup<Release>} */
const releases = new Lookup("release");

/**
 * @param {Scene} scene
 * @param {App} app
 * @param {Cell} cell
 */
export function releaseDetails(scene, app, cell) {
  const pick = { app: app.name, target: scene.route.target };
  const stamp = [cell, app.version, RESTLESS.includes(cell.state) && Math.floor(scene.now / POLL)];
  return releases.view(pick, stamp, (release) => {
    const { unready = [], drifted = [], changes = [], revisions = [] } = release;
    const pauses = release.gates?.pauses ?? [];
    const isMoreThanDrift = release.state !== "drifted";
    return [
      pauses.length > 0 &&
        section(
          "pauses",
          "Pauses",
          h(
            "ul.entries",
            {},
            pauses.map((it) => pause(scene, it)),
          ),
        ),
      unready.length > 0 && section("causes", "Why it is not healthy", unready.map(causes)),
      Boolean(release.graph?.length) && section("objects", "Objects", graph(release)),
      drifted.length > 0 && section("drift", "Drift, from live to declared", driftList(drifted)),
      isMoreThanDrift && changes.length > 0 && section("changes", "Pending changes", changeList(changes)),
      revisions.length > 0 && section("history", "Revisions", revisionList(scene, pick, revisions)),
    ];
  });
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Content} content
 */
function section(id, title, content) {
  return h("section", { id }, h("h3", {}, title), content);
}

/**
 * A pause of a whole app or target is lifted only by naming the same.
 * @param {Scene} scene
 * @param {Pause} it
 */
function pause(scene, { scope, by, at, reason }) {
  const { app, target } = scene.route;
  const pick = { app: scope === "target" ? undefined : app, target: scope === "app" ? undefined : target };
  const lifted = scope === "wave" ? "release" : scope;
  return h(
    "li",
    { key: scope },
    h("p", {}, h("bdi", {}, reason || "No reason was given."), resumeButton(scene, pick, `Resume the ${lifted}`)),
    h("p.faint", {}, h("span", {}, `The ${scope} was paused by `, h("bdi", {}, by), ", ", ago(at, scene.now))),
  );
}

/** @param {Sighting} it */
function causes(it) {
  return h(
    "div.cause",
    {},
    h("p", {}, h("b", {}, objectName(it)), " ", badge(healthLook(it), it.health)),
    it.reason && h("p.faint", {}, it.reason),
    it.causes.map(({ message, pods, logs }) => [
      h("p", {}, message, pods > 0 && h("span.faint", {}, ` (${count(pods, "pod")})`)),
      logs.length > 0 && h("pre.log", { tabindex: 0, "aria-label": "The last lines of its log" }, logs.join("\n")),
    ]),
  );
}
