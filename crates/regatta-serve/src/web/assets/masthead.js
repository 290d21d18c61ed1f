// The top of the page: what is being served, and whether to believe what is shown.

import { notify } from "./actions.js";
import { explain, post, signOut } from "./api.js";
import { h } from "./dom.js";
import { glyph } from "./states.js";
import { ago, commitLine } from "./words.js";

/** @import { Scene, Source } from "./shapes.js" */

/**
 * @param {Scene} scene
 * @param {boolean} isLive
 */
export function masthead({ board: { project, source }, mayAct, now }, isLive) {
  const { commit, location, checked } = source;
  const check = () =>
    post("refresh", {}).then(
      () => notify("Looking for changes."),
      (error) => notify(explain(error)),
    );
  return h(
    "header.masthead",
    {},
    h(
      "h1",
      {},
      h("a", { href: "#" }, h("img", { src: "assets/icon.svg", alt: "Regatta", width: 24, height: 24 }), project),
    ),
    h(
      "div.source",
      { id: "source", title: location },
      commit
        ? [commitLine(commit), h("span.faint.author", {}, h("bdi", {}, commit.author), ", ", ago(commit.time, now))]
        : h("span.faint.subject", {}, location),
    ),
    h(
      "div.session",
      {},
      h("span.link", { "data-state": isLive ? "ready" : "failed" }, isLive ? "Live" : "Offline"),
      !mayAct && h("span.tag", {}, "Read-only"),
      mayAct &&
        h("button.quiet", { onclick: check, title: checked && `Last checked ${new Date(checked)}` }, "Check now"),
      h("button.quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

/** @param {number} since */
export function connectionLost(since) {
  const time = new Date(since).toLocaleTimeString();
  return h(
    "div.banner",
    { id: "lost", role: "alert", "data-state": "not-ready" },
    h(
      "p",
      {},
      glyph("unreachable"),
      h("b", {}, "The connection is lost."),
      ` Nothing is known after ${time}. Trying again…`,
    ),
  );
}

/** @param {Source} source */
export function sourceTrouble({ trouble }) {
  if (!trouble) return undefined;
  const { commit, problems } = trouble;
  const headline = commit ? "This commit is broken, and changes nothing:" : "The source cannot be used now.";
  return h(
    "div.banner",
    { id: "trouble", role: "alert", "data-state": "failed" },
    h("p", {}, glyph("failed"), h("b", {}, headline), " ", commit && commitLine(commit)),
    h("pre", { tabindex: 0 }, problems.join("\n")),
  );
}
