// Details that are not on the board. They are fetched while they are shown, and again when they may be old.

import { explain, get } from "./api.js";
import { h } from "./dom.js";
import { redraw } from "./redraw.js";

/**
 * @import { Content } from "./dom.js"
 * @import { Pick } from "./shapes.js"
 */

/** Each look-up costs the server requests to its targets. */
const SHORTEST_GAP = 1500;

let generation = 0;

/** For after an action, which may change details and leave the board as it is. */
export function outdateLookups() {
  generation += 1;
  redraw();
}

/** @template Answer */
export class Lookup {
  #path;
  #current = entry("");

  /** @param {string} path */
  constructor(path) {
    this.#path = path;
  }

  /**
   * The last answer stays on the page while the next is on its way.
   * @param {Pick} query
   * @param {unknown} stamp Changes when the answer may have.
   * @param {(answer: Answer) => Content} show
   * @returns {Content}
   */
  view(query, stamp, show) {
    const subject = JSON.stringify(query);
    if (this.#current.subject !== subject) this.#current = entry(subject);
    const current = this.#current;
    const wanted = JSON.stringify([generation, stamp]);
    if ((current.stamp !== wanted || current.problem) && Date.now() >= current.notBefore) {
      Object.assign(current, { stamp: wanted, notBefore: Infinity });
      get(this.#path, query)
        .then((answer) => Object.assign(current, { answer, problem: "", notBefore: Date.now() + SHORTEST_GAP }))
        .catch((error) => Object.assign(current, { problem: explain(error), notBefore: Date.now() + 4 * SHORTEST_GAP }))
        .finally(redraw);
    }
    return [
      current.problem && h("p.problem", {}, current.problem),
      current.answer !== undefined && show(/** @type {Answer} */ (current.answer)),
      current.answer === undefined && !current.problem && h("p.faint.loading", {}, "Loading…"),
    ];
  }
}

/** @param {string} subject */
function entry(subject) {
  return { subject, stamp: "", notBefore: 0, problem: "", answer: /** @type {unknown} */ (undefined) };
}
