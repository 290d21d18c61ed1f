// Changes to objects and their fields, written as a plan writes them.

import { h } from "./dom.js";
import { objectName } from "./words.js";

/**
 * @import { Content } from "./dom.js"
 * @import { Change, Field, Line, Release } from "./shapes.js"
 */

const SIGNS = { create: "+", update: "~", replace: "±", delete: "−", missing: "−", drifted: "≠" };

/** @param {Change[]} changes */
export function changeList(changes) {
  const items = changes.map((change) => {
    const { images = [], notes = [], operations = [], fields = [], reason } = change;
    const steps = operations.map(({ kind, container, host }) => `${kind} ${container} on ${host}`);
    return item(change.action, objectName(change), fields, [reason, ...images, ...steps, ...notes]);
  });
  return h("ul.changes", {}, items);
}

/** @param {NonNullable<Release["drifted"]>} drifted */
export function driftList(drifted) {
  const items = drifted.map((it) => item(it.missing ? "missing" : "drifted", objectName(it), it.fields, []));
  return h("ul.changes", {}, items);
}

/**
 * @param {keyof typeof SIGNS} verb
 * @param {string} name
 * @param {Field[]} fields
 * @param {(string | undefined)[]} remarks
 */
function item(verb, name, fields, remarks) {
  const rows = fields.map((field) => [
    h("dt", { title: field.path }, field.label),
    h("dd", {}, values(field), field.drift?.by && h("span.faint", {}, ` (drift: set by ${field.drift.by})`)),
  ]);
  return h(
    "li",
    {},
    h("p", {}, h("span.verb", { "data-verb": verb }, `${SIGNS[verb]} ${verb}`), ` ${name}`),
    rows.length > 0 && h("dl", {}, rows),
    remarks.map((remark) => remark && h("p.remark", {}, remark)),
  );
}

/**
 * @param {Field} field
 * @returns {Content}
 */
function values({ change, before, after, lines = [] }) {
  switch (change) {
    case "hidden":
      return h("span.faint", {}, "(changed; the value is secret)");
    case "added":
      return ["+ ", h("ins", {}, plain(after))];
    case "removed":
      return ["− ", h("del", {}, plain(before))];
    case "lines":
      return h("div.lines", {}, lines.map(line));
    default:
      return [h("del", {}, plain(before)), " → ", h("ins", {}, plain(after))];
  }
}

/** @param {Line} it */
function line(it) {
  if (it === "gap") return h("span.faint", {}, "  ⋮");
  if (it.added !== undefined) return h("ins", {}, `+ ${it.added}`);
  if (it.removed !== undefined) return h("del", {}, `− ${it.removed}`);
  return h("span", {}, `  ${it.same}`);
}

/** @param {unknown} value */
function plain(value) {
  return typeof value === "string" && value !== "" ? value : JSON.stringify(value);
}
