// How each state looks. Every one has a shape of its own, so none depends on colour.

import { h } from "./dom.js";
import { number } from "./words.js";

/** @import { App, Cell, State } from "./shapes.js" */

/** The most pressing comes first. @type {State[]} */
export const STATES = [
  "failed",
  "unreachable",
  "not-ready",
  "drifted",
  "held",
  "applying",
  "out-of-sync",
  "pending",
  "ready",
];

const CIRCLE = "M8 3a5 5 0 1 0 0 10A5 5 0 0 0 8 3";

/** Strokes in a square of 16. */
export const SHAPES = {
  failed: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  unreachable: `${CIRCLE}M4.5 11.5l7-7`,
  "not-ready": "M8 3.5v5.5M8 12.2v.3",
  drifted: "M3.5 6.2h9M3.5 9.8h9M10.2 3l-4.4 10",
  held: "M5.8 4v8M10.2 4v8",
  applying: "M12.5 9.5A4.7 4.7 0 1 1 12 5.5M12.5 2.8V6H9.3",
  "out-of-sync": "M8 12.5v-9M4.5 7L8 3.5L11.5 7",
  pending: CIRCLE,
  ready: "M3.5 8.5l3 3l6-7",
};

const GLYPHS = new Map(
  STATES.map((state) => [
    state,
    h("svg.glyph", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: SHAPES[state] })),
  ]),
);

/** @param {State} state */
export function glyph(state) {
  return GLYPHS.get(state);
}

/** @param {State} state */
export function word(state) {
  return state.replaceAll("-", " ");
}

/** @param {State} state */
export function badge(state, text = word(state)) {
  return h("span.badge", { "data-state": state }, glyph(state), text);
}

/**
 * A paused release with nothing to do is ready, and would hold the next rollout up unseen.
 * @param {Cell} cell
 */
export function isPausedAtRest(cell) {
  return cell.state === "ready" && cell.remedy === "resume";
}

/**
 * @param {Cell} one
 * @param {Cell} other
 */
export function byUrgency(one, other) {
  return STATES.indexOf(one.state) - STATES.indexOf(other.state);
}

/**
 * How many there are in each state that any is in, the most pressing first.
 * @param {Cell[]} cells
 * @returns {[State, number][]}
 */
export function tally(cells) {
  const counts = new Map(STATES.map((state) => [state, 0]));
  for (const { state } of cells) counts.set(state, (counts.get(state) ?? 0) + 1);
  return [...counts].filter(([, amount]) => amount > 0);
}

/** @param {[State, number][]} counts */
export function bar(counts) {
  const title = counts.map(([state, amount]) => `${number(amount)} ${word(state)}`).join(", ");
  const shares = counts.map(([state, amount]) => h("i", { key: state, "data-state": state, style: `flex:${amount}` }));
  return h("span.bar", { role: "img", "aria-label": title, title }, shares.reverse());
}

/** @type {WeakMap<App, {at: Map<number, Cell>, counts: [State, number][], paused: Cell[]}>} */
const indexes = new WeakMap();

/**
 * An app's cells by target, and their tally. An app that changes is a new object.
 * @param {App} app
 */
export function indexed(app) {
  const index = indexes.get(app) ?? {
    at: new Map(app.cells.map((it) => [it.target, it])),
    counts: tally(app.cells),
    paused: app.cells.filter(isPausedAtRest),
  };
  indexes.set(app, index);
  return index;
}
