// The whole fleet: its states in sum, the grid with its filters, what holds rollouts up, and leftovers.

import { h } from "./dom.js";
import { grid } from "./grid.js";
import { filterBy, linkTo } from "./route.js";
import { badge, glyph, indexed, STATES, word } from "./states.js";
import { count, grouped, listed, number, version } from "./words.js";

/**
 * @import { Table } from "./grid.js"
 * @import { App, Board, Scene, State, Target } from "./shapes.js"
 * @typedef {Table & {counts: Map<State, number>}} Filtered
 */

/** Filtering looks at every cell, and scrolling must not. */
let last = /** @type {{board: Board, filters: string, result: Filtered} | undefined} */ (undefined);

/** @param {Scene} scene */
export function overview(scene) {
  const { board, route } = scene;
  const filters = JSON.stringify([route.apps, route.targets, route.state]);
  if (last?.board !== board || last.filters !== filters) last = { board, filters, result: filtered(scene) };
  const table = last.result;
  return h(
    "div.overview",
    {},
    h(
      "div.toolbar",
      {},
      summary(table.counts, route.state),
      h(
        "search",
        {},
        field("apps", "Filter apps", route.apps),
        field("targets", "Filter targets or labels", route.targets),
      ),
    ),
    h("div.card.flush", {}, table.apps.length && table.columns.length ? grid(scene, table) : nothing(board)),
    h(
      "p.faint.extent",
      {},
      `${share(table.apps.length, board.apps.length, "app")} on ${share(table.columns.length, board.targets.length, "target")}`,
      !board.isReady && " · still looking at every release for the first time",
    ),
    attention(scene, table.apps),
    leftovers(board),
  );
}

/**
 * Every word must be part of the name or, with a `=`, the start of a label.
 * @param {string} filter
 * @returns {(it: {name: string, labels?: Target["labels"]}) => boolean}
 */
function matcher(filter) {
  const terms = filter
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);
  return ({ name, labels = {} }) =>
    terms.every((term) =>
      term.includes("=")
        ? Object.entries(labels).some((pair) => pair.join("=").toLowerCase().startsWith(term))
        : name.toLowerCase().includes(term),
    );
}

/**
 * The counts follow the filters of names, and not that of the state.
 * @param {Scene} scene
 * @returns {Filtered}
 */
function filtered({ board, route }) {
  const isNamed = board.targets.map(matcher(route.targets));
  const named = board.apps.filter(matcher(route.apps));
  /** @type {Map<State, number>} */
  const counts = new Map();
  const [rows, positions] = [new Set(), new Set()];
  for (const app of named) {
    for (const { target, state } of app.cells) {
      if (!isNamed[target]) continue;
      counts.set(state, (counts.get(state) ?? 0) + 1);
      if (state !== route.state) continue;
      rows.add(app);
      positions.add(target);
    }
  }
  const columns = board.targets.map((target, at) => ({ at, target }));
  return {
    apps: route.state ? named.filter((app) => rows.has(app)) : named,
    columns: columns.filter(({ at }) => (route.state ? positions.has(at) : isNamed[at])),
    counts,
  };
}

/**
 * @param {Map<State, number>} counts
 * @param {string} chosen
 */
function summary(counts, chosen) {
  const chips = STATES.filter((state) => counts.has(state) || state === chosen).map((state) =>
    h(
      "button.chip",
      {
        key: state,
        "data-state": state,
        "aria-pressed": String(state === chosen),
        onclick: () => filterBy({ state: state === chosen ? "" : state }),
      },
      glyph(state),
      h("b", {}, number(counts.get(state) ?? 0)),
      ` ${word(state)}`,
    ),
  );
  return h("div.summary", { role: "group", "aria-label": "Releases by state" }, chips);
}

/**
 * @param {"apps" | "targets"} name
 * @param {string} label
 * @param {string} value
 */
function field(name, label, value) {
  /** @param {Event & {target: HTMLInputElement}} event */
  const oninput = (event) => filterBy({ [name]: event.target.value });
  const attributes = { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" };
  return h("input", { id: `filter-${name}`, ...attributes, value, oninput });
}

/** @param {Board} board */
function nothing(board) {
  if (!board.apps.length)
    return h("p.empty", {}, board.isReady ? "There are no apps." : "No project has been read yet.");
  const clear = () => filterBy({ apps: "", targets: "", state: "" });
  return h("p.empty", {}, "No release matches. ", h("button", { onclick: clear }, "Clear the filters"));
}

/**
 * @param {number} shown
 * @param {number} all
 * @param {string} noun
 */
function share(shown, all, noun) {
  return shown === all ? count(all, noun) : `${number(shown)} of ${count(all, noun)}`;
}

/**
 * @param {Scene} scene
 * @param {App[]} apps
 */
function attention({ route }, apps) {
  /** @type {{app: App, state: State, label: string, why?: string}[]} */
  const rows = apps.flatMap((app) => {
    const [state = "ready", amount = 0] = indexed(app).counts[0] ?? [];
    const paused = state === "ready" ? indexed(app).paused : [];
    if (paused.length)
      return [{ app, state: "held", label: `${number(paused.length)} paused`, why: paused[0]?.message }];
    if (state === "ready" && !app.obstacle && !app.isRolling) return [];
    const why = app.obstacle ?? app.cells.find((it) => it.state === state)?.message;
    return [{ app, state, label: `${number(amount)} ${word(state)}`, why }];
  });
  rows.sort((one, other) => STATES.indexOf(one.state) - STATES.indexOf(other.state));
  const items = rows.map(({ app, state, label, why }) =>
    h(
      "li",
      { key: app.name },
      h(
        "a",
        { href: linkTo(route, app.name) },
        h("span.what", {}, h("b", {}, app.name), " ", version(app.version)),
        badge(state, label),
        h("span.why", {}, why),
      ),
    ),
  );
  return (
    items.length > 0 &&
    h("section", { id: "attention" }, h("h2", {}, "Under way or held up"), h("ul.card.flush.attention", {}, items))
  );
}

/** @param {Board} board */
function leftovers(board) {
  const rows = grouped(board.leftovers, (it) => `${it.app}/${it.namespace}`).map((group) => {
    const [{ app, namespace }] = group;
    const where = `${namespace ? `in namespace ${namespace} ` : ""}on ${listed(group.map((it) => it.target))}`;
    return h("li", {}, h("b", {}, app), ` ${where}`);
  });
  const advice = [
    "The project no longer has these. They stay until ",
    h("code", {}, "regatta apply --prune-leftovers"),
    ".",
  ];
  return (
    rows.length > 0 &&
    h(
      "section",
      { id: "leftovers" },
      h("h2", {}, "Left over"),
      h("div.card", {}, h("ul", {}, rows), h("p.faint", {}, advice)),
    )
  );
}
