// A release's objects as a graph. Each stands to the right of all that it comes after.

import { h } from "./dom.js";
import { SHAPES } from "./states.js";
import { objectName } from "./words.js";

/**
 * @import { Health, Id, Release, Sighting, State } from "./shapes.js"
 * @typedef {{id: Id, after: Box[], ancestors: Set<Box>, layer: number, x: number, y: number}} Box
 */

const BOX = { width: 164, height: 42 };
const GAP = { x: 32, y: 8 };
/** In characters, since SVG text does not clip itself. */
const LONGEST = { name: 18, caption: 23 };

/** @type {Record<Health, State>} */
const LOOKS = {
  healthy: "ready",
  progressing: "applying",
  degraded: "failed",
  suspended: "held",
  unknown: "not-ready",
};

/**
 * The state whose colour and shape an object borrows. Kubernetes calls a crash loop progress.
 * @param {Sighting} it
 * @returns {State}
 */
export function healthLook({ health, causes }) {
  return health === "progressing" && causes.length ? "not-ready" : LOOKS[health];
}

/** @param {Id} id */
function keyOf({ group, kind, namespace, name }) {
  return `${group}/${kind}/${namespace}/${name}`;
}

/**
 * Layers by the longest path, with only the edges that no other path implies.
 * @param {NonNullable<Release["graph"]>} objects
 */
function layOut(objects) {
  const declared = new Map(objects.map((it) => [keyOf(it), it]));
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /**
   * @param {Id} id
   * @returns {Box[]}
   */
  const visit = (id) => {
    const object = declared.get(keyOf(id));
    const known = boxes.get(keyOf(id));
    if (known || !object) return known ? [known] : [];
    /** @type {Box} */
    const box = { id: object, after: [], ancestors: new Set(), layer: 0, x: 0, y: 0 };
    // It is listed before its edges are followed, so that a cycle ends.
    boxes.set(keyOf(id), box);
    const earlier = object.after.flatMap(visit);
    const implied = new Set(earlier.flatMap((it) => [...it.ancestors]));
    box.after = earlier.filter((it) => !implied.has(it));
    box.ancestors = new Set([...implied, ...earlier]);
    box.layer = earlier.reduce((most, it) => Math.max(most, it.layer + 1), 0);
    return [box];
  };
  objects.forEach(visit);

  const all = [...boxes.values()];
  const needed = new Set(all.flatMap((it) => it.after));
  /** Each box is drawn towards those that it comes after. @param {Box} box */
  const pull = (box) => box.after.reduce((sum, it) => sum + it.y / box.after.length, 0);
  for (const layer of [...new Set(all.map((it) => it.layer))].sort((one, other) => one - other)) {
    const column = all.filter((it) => it.layer === layer);
    column.sort((one, other) => pull(one) - pull(other) || Number(needed.has(other)) - Number(needed.has(one)));
    let free = 0;
    for (const box of column) {
      box.x = layer * (BOX.width + GAP.x);
      box.y = Math.max(free, Math.round(pull(box)));
      free = box.y + BOX.height + GAP.y;
    }
  }
  return all;
}

/**
 * What is most worth knowing of each object: its look, and a word or two.
 * @param {Release} release
 */
function conditions({ objects = [], unready = [], drifted = [], changes = [] }) {
  /** @type {Map<string, [State, string]>} */
  const found = new Map();
  /** @param {Sighting} it */
  const note = (it) =>
    found.set(keyOf(it), [healthLook(it), it.rollout ? `${it.rollout.ready}/${it.rollout.desired}` : it.health]);
  objects.forEach(note);
  for (const it of changes) found.set(keyOf(it), [it.action === "create" ? "pending" : "out-of-sync", it.action]);
  unready.forEach(note);
  for (const it of drifted) found.set(keyOf(it), ["drifted", it.missing ? "missing" : "drifted"]);
  return found;
}

/**
 * @param {string} text
 * @param {number} longest
 */
function clipped(text, longest) {
  return text.length > longest ? `${text.slice(0, longest - 1)}…` : text;
}

/** @type {WeakMap<Release, ReturnType<typeof picture>>} */
const pictures = new WeakMap();

/** @param {Release} release */
export function graph(release) {
  const drawn = pictures.get(release) ?? picture(release);
  pictures.set(release, drawn);
  return drawn;
}

/** @param {Release} release */
function picture(release) {
  const boxes = layOut(release.graph ?? []);
  const known = conditions(release);
  const edges = boxes.flatMap((to) =>
    to.after.map((from) => {
      const [x, y, end] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
      const middle = to.x - GAP.x / 2;
      return `M${x} ${y}H${to.x - GAP.x}C${middle} ${y} ${middle} ${end} ${to.x} ${end}`;
    }),
  );
  const nodes = boxes.map(({ id, after, x, y }) => {
    const [state, condition] = known.get(keyOf(id)) ?? ["ready", ""];
    const needs = after.map((it) => objectName(it.id)).join(", ");
    const label = [objectName(id), condition, needs && `after ${needs}`].filter(Boolean).join("; ");
    const caption = [id.kind, condition].filter(Boolean).join(" · ");
    return h(
      "g.node",
      { key: keyOf(id), role: "listitem", "data-state": state, transform: `translate(${x} ${y})` },
      h("title", {}, label),
      h("rect", { ...BOX, rx: 7 }),
      h("path.glyph", { d: SHAPES[state], transform: "translate(8 13)" }),
      h("text.name", { x: 30, y: 18 }, clipped(id.name, LONGEST.name)),
      h("text.caption", { x: 30, y: 33 }, clipped(caption, LONGEST.caption)),
    );
  });
  const width = boxes.reduce((most, it) => Math.max(most, it.x), 0) + BOX.width + 2;
  const height = boxes.reduce((most, it) => Math.max(most, it.y), 0) + BOX.height + 2;
  return h(
    "div.graph",
    { tabindex: 0, role: "group", "aria-label": "Objects, in the order in which they are applied" },
    h(
      "svg",
      { role: "list", width, height, viewBox: `-1 -1 ${width} ${height}` },
      h("path.edges", { d: edges.join(""), "aria-hidden": "true" }),
      nodes,
    ),
  );
}
