// An app's rollout as its waves: how far each has come, and what it waits for.

import { approveButton } from "./actions.js";
import { h } from "./dom.js";
import { linkTo } from "./route.js";
import { bar, byUrgency, glyph, indexed, tally, word } from "./states.js";
import { count, grouped, listed, number, span } from "./words.js";

/** @import { App, Cell, Scene, Wave } from "./shapes.js" */

/** Of one wave. The most pressing are the ones shown, and the grid has the rest. */
const MOST_TARGETS = 18;
const MOST_REASONS = 4;

/**
 * @param {Scene} scene
 * @param {App} app
 */
export function waves(scene, app) {
  const items = app.waves.filter((it) => it.targets.length).map((it) => wave(scene, app, it));
  return h("ol.waves", {}, items);
}

/**
 * The countdown of the soak that ends last, if any is running.
 * @param {Cell[]} cells
 * @param {number} now
 */
export function soakLeft(cells, now) {
  const end = cells.reduce((last, it) => Math.max(last, it.soaksUntil ? Date.parse(it.soaksUntil) : 0), 0);
  return end > now ? h("span.soak", { role: "timer" }, `soaking, ${span((end - now) / 1000)} left`) : undefined;
}

/**
 * @param {Scene} scene
 * @param {App} app
 * @param {Wave} it
 */
function wave(scene, app, it) {
  const { board, route, now } = scene;
  const cells = it.targets.flatMap((target) => indexed(app).at.get(target) ?? []).sort(byUrgency);
  const nameOf = (/** @type {Cell} */ cell) => board.targets[cell.target]?.name ?? "";
  const soak = soakLeft(cells, now);
  const worst = cells[0]?.state ?? "pending";
  const state = worst === "ready" && soak ? "applying" : worst;
  const updated = cells.filter((cell) => cell.version === app.version).length;

  const tiles = cells.slice(0, MOST_TARGETS).map((cell) => {
    const name = nameOf(cell);
    const attributes = { key: name, href: linkTo(route, app.name, name), "aria-label": `${name}: ${word(cell.state)}` };
    return h("a.badge", { ...attributes, "data-state": cell.state }, glyph(cell.state), name);
  });
  const explained = cells.filter((cell) => cell.message);
  const reasons = grouped(explained, (cell) => cell.message ?? "").map((group) =>
    h("p.reason", {}, group.length < cells.length && h("b", {}, `${listed(group.map(nameOf), 3)}: `), group[0].message),
  );
  return h(
    "li",
    { key: it.name },
    h("span.marker", { "data-state": state, role: "img", "aria-label": soak ? "soaking" : word(state) }, glyph(state)),
    h(
      "div.heading",
      {},
      h("h4", {}, it.name),
      h("span.faint", {}, rules(it).join(" · ")),
      h("span.progress", {}, `${number(updated)} of ${number(it.targets.length)} updated`),
    ),
    bar(tally(cells)),
    h(
      "div.tiles",
      {},
      tiles,
      cells.length > MOST_TARGETS && h("span.faint", {}, `and ${number(cells.length - MOST_TARGETS)} more`),
    ),
    reasons.slice(0, MOST_REASONS),
    reasons.length > MOST_REASONS && h("p.reason", {}, `and ${count(reasons.length - MOST_REASONS, "other reason")}`),
    soak,
    approveButton(scene, app, cells, { app: app.name, wave: it.name }),
  );
}

/** @param {Wave} it */
function rules({ targets, parallel, tolerate, soakSeconds, needsApproval, hasSchedule }) {
  return [
    needsApproval && "after an approval",
    hasSchedule && "on a schedule",
    parallel < targets.length && `${number(parallel)} at a time`,
    tolerate > 0 && `tolerates ${count(tolerate, "failure")}`,
    soakSeconds && `soaks for ${span(soakSeconds)}`,
  ].filter(Boolean);
}
