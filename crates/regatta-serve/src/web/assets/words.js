// Numbers, times, versions and commits, as the page writes them.

import { h } from "./dom.js";

/** @import { Commit, Id } from "./shapes.js" */

const NUMBERS = new Intl.NumberFormat("en");

/** @param {number} value */
export function number(value) {
  return NUMBERS.format(value);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {string[]} names */
export function listed(names, most = 4) {
  if (names.length <= most) return names.join(", ");
  return `${names.slice(0, most - 1).join(", ")} and ${number(names.length - most + 1)} more`;
}

/**
 * In its two largest units, such as `9m 41s`.
 * @param {number} seconds
 */
export function span(seconds) {
  const whole = Math.max(0, Math.ceil(seconds));
  const amounts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const largest = amounts.findIndex(Boolean);
  const units = amounts.map((amount, at) => (amount && at <= largest + 1 ? `${amount}${"dhms"[at]}` : ""));
  return units.filter(Boolean).join(" ") || "0s";
}

/**
 * @param {string} time
 * @param {number} now
 */
export function ago(time, now) {
  const seconds = (now - Date.parse(time)) / 1000;
  const words = seconds < 60 ? "just now" : `${span(seconds).split(" ")[0]} ago`;
  return h("time", { datetime: time, title: new Date(time).toString() }, words);
}

/** @param {string} digest */
export function short(digest) {
  return digest.slice(0, 8);
}

/** @param {string | null | undefined} digest */
export function version(digest) {
  return digest ? h("code", { title: digest }, short(digest)) : undefined;
}

/** @param {Commit} commit */
export function commitLine({ id, subject }) {
  return h(
    "span.commit",
    {},
    h("code", { title: id }, id.slice(0, 7)),
    " ",
    h("bdi.subject", { title: subject }, subject),
  );
}

/** @param {Id} id */
export function objectName({ kind, namespace, name }) {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/**
 * Keeps the order in which each key first comes.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<string, [Item, ...Item[]]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups.values()];
}
