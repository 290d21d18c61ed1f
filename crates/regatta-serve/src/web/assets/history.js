// What came before: an app's versions with their commits, and a release's revisions.

import { rollbackButton } from "./actions.js";
import { sentence } from "./api.js";
import { h } from "./dom.js";
import { Lookup } from "./lookup.js";
import { badge, indexed } from "./states.js";
import { ago, grouped, listed, version } from "./words.js";

/** @import { App, History, Pick, Revision, Scene, State } from "./shapes.js" */

/** The state whose look each outcome borrows. @type {Record<Revision["outcome"], State>} */
const LOOKS = {
  applying: "applying",
  applied: "ready",
  healthy: "ready",
  held: "held",
  failed: "failed",
  interrupted: "not-ready",
};

/** @type {Lookup<History>} */
const histories = new Lookup("history");

/**
 * A record has only the id of its commit. The board has more on the one that is served.
 * @param {Scene} scene
 * @param {string | undefined} id
 */
function origin({ board }, id) {
  if (!id) return undefined;
  const served = board.source.commit;
  return h(
    "span.commit",
    {},
    h("span.faint", {}, "commit ", h("code", { title: id }, id.slice(0, 7))),
    served?.id === id && h("bdi.subject", { title: served.subject }, served.subject),
  );
}

/**
 * @param {Scene} scene
 * @param {App} app
 */
export function appHistory(scene, app) {
  const stamp = [app.version, indexed(app).counts, app.cells.filter((it) => it.version === app.version).length];
  return histories.view({ app: app.name }, stamp, ({ releases, errors = [] }) => {
    const all = releases.flatMap(({ target, revisions }) =>
      revisions.map((it) => ({ ...it, target, time: Date.parse(it.started), isLast: it === revisions.at(-1) })),
    );
    all.sort((one, other) => one.time - other.time || one.number - other.number);
    const rows = grouped(all, (it) => it.version).map((group) => {
      const [first] = group;
      const holders = group.filter((it) => it.isLast).map((it) => it.target);
      const failures = new Set(group.filter((it) => it.outcome === "failed").map((it) => it.target));
      const isElsewhere = holders.length < releases.length && group.some((it) => LOOKS[it.outcome] === "ready");
      const canReturn = isElsewhere && first.version !== app.version;
      return h(
        "li",
        { key: first.version },
        h("p", {}, version(first.version), origin(scene, first.commit)),
        h(
          "p.faint",
          {},
          h("span", {}, ago(first.started, scene.now), holders.length > 0 && ` · now on ${listed(holders.sort())}`),
          failures.size > 0 && badge("failed", `failed on ${listed([...failures], 2)}`),
          canReturn && rollbackButton(scene, { app: app.name, version: first.version }),
        ),
      );
    });
    return [
      rows.length ? h("ol.entries", {}, rows.reverse()) : h("p.faint", {}, "It has never been deployed."),
      errors.length > 0 && h("p.problem", {}, listed(errors.map(sentence), 2)),
    ];
  });
}

/**
 * @param {Scene} scene
 * @param {Pick} pick
 * @param {Revision[]} revisions Oldest first.
 */
export function revisionList(scene, pick, revisions) {
  const current = revisions.at(-1)?.version;
  const rows = revisions
    .toReversed()
    .map((it) =>
      h(
        "li",
        { key: it.number },
        h(
          "p",
          {},
          h("b", {}, `#${it.number}`),
          version(it.version),
          it.purpose === "rollback" ? h("span", {}, `back to #${it.to}`) : origin(scene, it.commit),
          badge(LOOKS[it.outcome], it.outcome),
        ),
        h(
          "p.faint",
          {},
          h("span", {}, ago(it.started, scene.now), " by ", h("bdi", {}, it.by)),
          it.version !== current &&
            LOOKS[it.outcome] === "ready" &&
            rollbackButton(scene, { ...pick, version: it.version }),
        ),
        it.message && h("p.faint", {}, it.message),
      ),
    );
  return h("ol.entries", {}, rows);
}
