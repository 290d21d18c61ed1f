// What is open and what is filtered. It lives in the address, so every view can be linked to.

import { redraw } from "./redraw.js";

/**
 * `app` and `target` name what is open. The others filter the grid.
 * @typedef {Record<"app" | "target" | "apps" | "targets" | "state", string>} Route
 */

/** @returns {Route} */
export function currentRoute() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const { app = "", target = "", apps = "", targets = "", state = "" } = given;
  return { app, target, apps, targets, state };
}

/**
 * @param {Route} route
 * @param {Partial<Route>} changes
 */
function address(route, changes) {
  const set = Object.entries({ ...route, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(set)}`;
}

/**
 * The address of an app, a target, a release or, with neither name, the grid alone.
 * @param {Route} route
 */
export function linkTo(route, app = "", target = "") {
  return address(route, { app, target });
}

/**
 * Leaves no entry in the browser's history.
 * @param {Partial<Route>} changes
 */
export function filterBy(changes) {
  history.replaceState(null, "", address(currentRoute(), changes));
  redraw();
}
