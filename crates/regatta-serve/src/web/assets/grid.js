// The grid of apps by targets. Only the cells in sight exist, and the one that has the focus.

import { h } from "./dom.js";
import { redraw } from "./redraw.js";
import { linkTo } from "./route.js";
import { bar, glyph, indexed, isPausedAtRest, word } from "./states.js";
import { short } from "./words.js";

/**
 * @import { Part } from "./dom.js"
 * @import { App, Scene, Target } from "./shapes.js"
 * @typedef {{at: number, target: Target}} Column `at` is the target's position on the board.
 * @typedef {{apps: App[], columns: Column[]}} Table
 * @typedef {ReturnType<typeof measure>} Sizes
 */

/** Rows and columns beyond each edge, so that a quick scroll shows no gap. */
const MARGIN = 2;
/** The row of targets' names, and the column of apps' names. */
const HEAD = -1;

/** The grid's one tab stop. It goes by names, so it stays on its release when others come and go. */
let cursor = /** @type {{app: string, target: string} | undefined} */ (undefined);
let wantsFocus = false;
let wantsSight = false;
let sight = { left: 0, top: 0, width: innerWidth, height: innerHeight };
let reveal = () => {};
/** Scrolling draws the grid at every frame, and a cell that is the same part costs nothing. */
let remembered = { basis: /** @type {unknown[]} */ ([]), cells: /** @type {Map<number, Part>} */ (new Map()) };

/**
 * Cells have words if every column fits with them.
 * @param {Table} table
 */
function measure({ apps, columns }) {
  const side = sight.width < 520 ? 116 : 204;
  const share = Math.floor((sight.width - side) / columns.length);
  const hasWords = share >= 108;
  const longest = columns.reduce((most, { target }) => Math.max(most, target.name.length), 0);
  const width = Math.max(28, Math.min(share, 168));
  const isUpright = !hasWords && longest * 6.6 + 8 > width;
  const head = isUpright ? Math.min(132, Math.ceil(longest * 6.6) + 22) : 36;
  const height = apps.length > 14 ? 30 : 38;
  return { side, head, width, height, hasWords, isUpright };
}

/**
 * The positions to draw along one axis.
 * @param {{from: number, length: number, step: number, total: number, always: number}} axis
 */
function inSight({ from, length, step, total, always }) {
  const most = Math.ceil(length / step) + 2 * MARGIN;
  const first = Math.max(0, Math.min(Math.floor(from / step) - MARGIN, total - most));
  const positions = new Set(Array.from({ length: Math.min(most, total) }, (_, offset) => first + offset));
  if (always !== HEAD) positions.add(always);
  return [...positions].sort((one, other) => one - other);
}

/**
 * The first takes the place of one that is no longer there.
 * @param {string[]} names
 * @param {string | undefined} name
 */
function position(names, name) {
  return name === "" ? HEAD : Math.max(0, names.indexOf(name ?? ""));
}

/**
 * @param {Scene} scene
 * @param {Table} table
 */
export function grid({ route }, table) {
  const { apps, columns } = table;
  const sizes = measure(table);
  const { side, head, width, height } = sizes;
  const row = position(
    apps.map((it) => it.name),
    cursor?.app,
  );
  const column = position(
    columns.map((it) => it.target.name),
    cursor?.target,
  );
  reveal = () => scrollTo(row, column, sizes);

  const down = inSight({ from: sight.top, length: sight.height - head, step: height, total: apps.length, always: row });
  const across = inSight({
    from: sight.left,
    length: sight.width - side,
    step: width,
    total: columns.length,
    always: column,
  });

  /**
   * What every cell and header has.
   * @param {number} y
   * @param {number} x
   */
  const place = (y, x) => {
    const [app, target] = [apps[y]?.name ?? "", columns[x]?.target.name ?? ""];
    return {
      key: `/${target}`,
      tabindex: y === row && x === column ? 0 : -1,
      style: x === HEAD ? undefined : `left:${side + x * width}px`,
      "aria-colindex": x + 2,
      "aria-selected": app === route.app && target === route.target && Boolean(app || target) && "true",
      "data-app": app,
      "data-target": target,
    };
  };

  const header = h(
    "div.row.head",
    { role: "row", "aria-rowindex": 1 },
    h("div.side", { role: "columnheader", ...place(HEAD, HEAD) }, "App"),
    across.map((x) => {
      const { name = "", labels = {} } = columns[x]?.target ?? {};
      const title = [name, ...Object.entries(labels).map((pair) => pair.join("="))].join("\n");
      return h("div.slot", { role: "columnheader", title, ...place(HEAD, x) }, h("span", {}, name));
    }),
  );

  /**
   * @param {App} app
   * @param {number} y
   * @param {number} x
   */
  const slot = (app, y, x) => {
    const cell = indexed(app).at.get(columns[x]?.at ?? HEAD);
    const isPaused = cell && isPausedAtRest(cell);
    const condition = cell ? `${word(cell.state)}${isPaused ? ", paused" : ""}` : "no release";
    const label = `${app.name} on ${columns[x]?.target.name}: ${condition}`;
    const attributes = { role: "gridcell", "aria-label": label, ...place(y, x) };
    if (!cell) return h("div.slot.vacant", attributes);
    const look = {
      title: cell.message ? `${label}\n${cell.message}` : label,
      "data-state": cell.state,
      "data-dimmed": Boolean(route.state) && route.state !== cell.state,
    };
    // Most cells are ready, and the style sheet draws their tick far faster than SVG does.
    const mark = cell.state !== "ready" && glyph(cell.state);
    const pause = isPaused && h("span.paused", { "data-state": "held" }, glyph("held"));
    return h("div.slot", { ...attributes, ...look }, mark, sizes.hasWords && word(cell.state), pause);
  };

  const basis = [table, side, width, row, column, route.app, route.target];
  const known = basis.every((it, at) => it === remembered.basis[at]) ? remembered.cells : undefined;
  remembered = { basis, cells: new Map() };

  /** @param {number} y */
  const line = (y) => {
    const app = apps[y];
    if (!app) return undefined;
    const cells = across.map((x) => {
      const index = y * columns.length + x;
      const part = known?.get(index) ?? slot(app, y, x);
      remembered.cells.set(index, part);
      return part;
    });
    return h(
      "div.row",
      { key: app.name, role: "row", "aria-rowindex": y + 2, style: `top:${head + y * height}px` },
      h(
        "div.side",
        { role: "rowheader", title: app.version && `${app.name} ${short(app.version)}`, ...place(y, HEAD) },
        h("span.name", {}, app.name),
        bar(indexed(app).counts),
      ),
      cells,
    );
  };

  const extent = `width:${side + columns.length * width}px;height:${head + apps.length * height}px`;
  return h(
    "div.grid",
    {
      id: "grid",
      role: "grid",
      "aria-label": "Apps by targets",
      "aria-readonly": "true",
      "aria-rowcount": apps.length + 1,
      "aria-colcount": columns.length + 1,
      "data-words": sizes.hasWords,
      "data-upright": sizes.isUpright,
      style: `--side:${side}px;--head:${head}px;--width:${width}px;--height:${height}px`,
      onscroll: look,
      onclick: (/** @type {Event} */ event) => open(event, route),
      onkeydown: (/** @type {KeyboardEvent} */ event) => press(event, route, table, sizes),
    },
    h("div.sheet", { role: "rowgroup", style: extent }, header, down.map(line)),
  );
}

/** @param {Event} event */
function namesAt({ target: element }) {
  const cell = element instanceof Element ? element.closest("[data-app]") : null;
  return cell instanceof HTMLElement ? { app: cell.dataset.app ?? "", target: cell.dataset.target ?? "" } : undefined;
}

/**
 * @param {Event} event
 * @param {Scene["route"]} route
 */
function open(event, route) {
  const names = namesAt(event);
  if (!names) return;
  cursor = names;
  location.hash = linkTo(route, names.app, names.target);
  redraw();
}

/**
 * @param {KeyboardEvent} event
 * @param {Scene["route"]} route
 * @param {Table} table
 * @param {Sizes} sizes
 */
function press(event, route, { apps, columns }, sizes) {
  if (event.altKey || event.metaKey) return;
  // Keys may come faster than frames, and then the cursor is ahead of the focus.
  const from = wantsFocus ? cursor : namesAt(event);
  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    cursor = from;
    location.hash = linkTo(route, from?.app, from?.target);
    return;
  }
  const y = apps.findIndex((it) => it.name === from?.app);
  const x = columns.findIndex((it) => it.target.name === from?.target);
  const page = Math.max(1, Math.floor((sight.height - sizes.head) / sizes.height));
  /** @type {Record<string, [number, number]>} */
  const moves = {
    ArrowUp: [y - 1, x],
    ArrowDown: [y + 1, x],
    ArrowLeft: [y, x - 1],
    ArrowRight: [y, x + 1],
    PageUp: [y - page, x],
    PageDown: [y + page, x],
    Home: [event.ctrlKey ? HEAD : y, HEAD],
    End: [event.ctrlKey ? Infinity : y, Infinity],
  };
  const move = moves[event.key];
  if (!move) return;
  event.preventDefault();
  cursor = {
    app: apps[Math.min(move[0], apps.length - 1)]?.name ?? "",
    target: columns[Math.min(move[1], columns.length - 1)]?.target.name ?? "",
  };
  focusGrid();
}

/**
 * Just far enough to bring the cell out from under the headers.
 * @param {number} row
 * @param {number} column
 * @param {Sizes} sizes
 */
function scrollTo(row, column, { side, head, width, height }) {
  const element = document.getElementById("grid");
  if (!element) return;
  const { scrollLeft, scrollTop, clientWidth, clientHeight } = element;
  const [left, top] = [column * width, row * height];
  if (column !== HEAD) element.scrollLeft = Math.min(left, Math.max(scrollLeft, left + width + side - clientWidth));
  if (row !== HEAD) element.scrollTop = Math.min(top, Math.max(scrollTop, top + height + head - clientHeight));
}

/** Whether the grid has changed its size. */
function look() {
  const element = document.getElementById("grid");
  if (!element?.clientWidth) return false;
  const { scrollLeft: left, scrollTop: top, clientWidth: width, clientHeight: height } = element;
  const isResized = width !== sight.width || height !== sight.height;
  if (isResized || left !== sight.left || top !== sight.top) redraw();
  sight = { left, top, width, height };
  return isResized;
}

/** Takes effect with the next frame. */
export function focusGrid() {
  wantsFocus = true;
  redraw();
}

/**
 * Moves the tab stop to a cell and scrolls there, but leaves the focus where it is.
 * @param {{app: string, target: string}} names
 */
export function pointGridAt({ app, target }) {
  cursor = { app, target };
  wantsSight = true;
}

/** To be called once the grid is in the document. */
export function settleGrid() {
  // A change of size moves the cells, so the next frame is the one to scroll in.
  if (look()) return;
  if (wantsFocus || wantsSight) reveal();
  wantsSight = false;
  if (wantsFocus) {
    wantsFocus = false;
    const cell = document.querySelector('#grid [tabindex="0"]');
    if (cell instanceof HTMLElement) cell.focus();
  }
}
