// The panel beside the grid, which shows the app, the target or the release that the address names.

import { approveButton, pauseButton, resumeButton, rollbackButton } from "./actions.js";
import { h } from "./dom.js";
import { appHistory } from "./history.js";
import { releaseDetails } from "./release.js";
import { linkTo } from "./route.js";
import { badge, byUrgency, indexed, SHAPES } from "./states.js";
import { soakLeft, waves } from "./waves.js";
import { count, version } from "./words.js";

/**
 * @import { Content } from "./dom.js"
 * @import { App, Cell, Scene, Target } from "./shapes.js"
 * @typedef {{title: Content, facts?: Content[], buttons?: Content, body: Content}} Sheet
 */

/** @param {Scene} scene */
export function panel(scene) {
  const { route } = scene;
  if (!route.app && !route.target) return undefined;
  const { title, facts = [], buttons, body } = sheet(scene);
  const cross = h("svg.glyph", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: SHAPES.failed }));
  return h(
    "aside.panel",
    {
      key: linkTo({ ...route, apps: "", targets: "", state: "" }, route.app, route.target),
      "aria-labelledby": "opened",
    },
    h(
      "header",
      {},
      h("h2", { id: "opened", tabindex: -1 }, title),
      h("a.close", { href: linkTo(route), "aria-label": "Close", title: "Close (Esc)" }, cross),
      h(
        "p.facts",
        {},
        facts.map((fact) => fact && h("span", {}, fact)),
      ),
      h("div.buttons", {}, buttons),
    ),
    body,
  );
}

/**
 * @param {Scene} scene
 * @returns {Sheet}
 */
function sheet(scene) {
  const { board, route } = scene;
  const app = board.apps.find((it) => it.name === route.app);
  const at = board.targets.findIndex((it) => it.name === route.target);
  const target = board.targets[at];
  const cell = app && indexed(app).at.get(at);
  if (app && target && cell) return releaseSheet(scene, app, target, cell);
  if (app && !route.target) return appSheet(scene, app);
  if (target && !route.app) return targetSheet(scene, target, at);
  const title = [route.app, route.target].filter(Boolean).join(" → ");
  return { title, body: h("p.faint", {}, board.isReady ? "The project has no such thing." : "Not looked at yet.") };
}

/**
 * @param {Scene} scene
 * @param {App} app
 * @returns {Sheet}
 */
function appSheet(scene, app) {
  const pick = { app: app.name };
  const needs = app.dependsOn.map((name, at) => [at > 0 && ", ", h("a", { href: linkTo(scene.route, name) }, name)]);
  return {
    title: app.name,
    facts: [
      app.version && ["version ", version(app.version)],
      count(app.cells.length, "target"),
      needs.length > 0 && ["after ", needs],
      app.isRolling && badge("applying", "rolling out"),
    ],
    buttons: [pauseButton(scene, pick), resumeButton(scene, pick), rollbackButton(scene, pick)],
    body: [
      app.obstacle && h("p.callout", { "data-state": indexed(app).counts[0]?.[0] }, app.obstacle),
      h("section", { id: "waves" }, h("h3", {}, "Waves"), waves(scene, app)),
      h("section", { id: "history" }, h("h3", {}, "History"), appHistory(scene, app)),
    ],
  };
}

/**
 * @param {Scene} scene
 * @param {App} app
 * @param {Target} target
 * @param {Cell} cell
 * @returns {Sheet}
 */
function releaseSheet(scene, app, target, cell) {
  const { route, now } = scene;
  const pick = { app: app.name, target: target.name };
  const wave = app.waves.find((it) => it.targets.includes(cell.target));
  return {
    title: [
      h("a", { href: linkTo(route, app.name) }, app.name),
      h("span.faint", {}, " → "),
      h("a", { href: linkTo(route, "", target.name) }, target.name),
    ],
    facts: [
      badge(cell.state),
      cell.version && ["has ", version(cell.version)],
      app.version && app.version !== cell.version && [version(app.version), " is waiting"],
      wave && `wave ${wave.name}`,
      soakLeft([cell], now),
    ],
    buttons: [
      approveButton(scene, app, [cell], pick),
      pauseButton(scene, pick),
      cell.remedy === "resume" && resumeButton(scene, pick),
      cell.version && rollbackButton(scene, pick),
    ],
    body: [
      cell.message && h("p.callout", { "data-state": cell.state }, cell.message),
      releaseDetails(scene, app, cell),
    ],
  };
}

/**
 * @param {Scene} scene
 * @param {Target} target
 * @param {number} at
 * @returns {Sheet}
 */
function targetSheet(scene, { name, labels, isCluster, isServedHere }, at) {
  const releases = scene.board.apps.flatMap((app) => {
    const cell = indexed(app).at.get(at);
    return cell ? [{ ...cell, app: app.name }] : [];
  });
  const rows = releases
    .sort(byUrgency)
    .map((it) =>
      h(
        "li",
        { key: it.app },
        h("p", {}, h("a", { href: linkTo(scene.route, it.app, name) }, it.app), version(it.version), badge(it.state)),
        it.message && h("p.faint", {}, it.message),
      ),
    );
  return {
    title: name,
    facts: [
      isCluster ? "Kubernetes cluster" : "Docker hosts",
      !isServedHere && "served by another replica",
      ...Object.entries(labels).map((pair) => h("span.tag", {}, pair.join("="))),
    ],
    buttons: [pauseButton(scene, { target: name }), resumeButton(scene, { target: name })],
    body: h("section", {}, h("h3", {}, "Releases"), h("ul.entries", {}, rows)),
  };
}
