// Starts the page: signs in, follows the board, draws it, and looks after the focus.

import { explain, signIn } from "./api.js";
import { byId, draw, h } from "./dom.js";
import { feed, follow, now } from "./feed.js";
import { focusGrid, pointGridAt, settleGrid } from "./grid.js";
import { connectionLost, masthead, sourceTrouble } from "./masthead.js";
import { overview } from "./overview.js";
import { panel } from "./panel.js";
import { onRedraw, redraw } from "./redraw.js";
import { currentRoute, linkTo } from "./route.js";

/** What the panel showed at the last frame. */
let opened = "";

function paint() {
  const { board, role, lostSince } = feed;
  const lost = lostSince !== undefined && connectionLost(lostSince);
  if (!board) return draw(byId("page"), lost);

  const route = currentRoute();
  const scene = { board, route, mayAct: role === "operator", now: now() };
  const open = [route.app, route.target].filter(Boolean).join(" → ");
  if (open && open !== opened) pointGridAt(route);
  const focused = document.activeElement;
  const wasInGrid = Boolean(focused?.closest("#grid"));
  draw(byId("page"), [
    masthead(scene, !lost),
    lost,
    sourceTrouble(board.source),
    h("main", { "data-stale": Boolean(lost) }, overview(scene), panel(scene)),
  ]);

  document.title = [open, board.project, "Regatta"].filter(Boolean).join(" · ");
  const isFocusLost = focused !== document.activeElement;
  if (open !== opened || isFocusLost) {
    if (open && (open !== opened || !wasInGrid)) byId("opened").focus();
    else focusGrid();
  }
  opened = open;
  settleGrid();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  if (!feed.board || event.target instanceof HTMLInputElement || document.querySelector("dialog")) return;
  if (event.key === "Escape" && opened) location.hash = linkTo(currentRoute());
  if (event.key === "/") {
    event.preventDefault();
    byId("filter-apps").focus();
  }
}

/** Returns once the server has taken a token. */
async function askForToken() {
  const form = /** @type {HTMLFormElement} */ (byId("sign-in"));
  document.querySelector("dialog")?.close();
  form.hidden = false;
  form.querySelector("input")?.focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      const given = new FormData(form);
      signIn(String(given.get("token")), String(given.get("by"))).then(resolve, (error) => {
        byId("sign-in-problem").textContent = explain(error);
      });
    };
  });
  form.hidden = true;
  form.reset();
  byId("sign-in-problem").replaceChildren();
}

onRedraw(paint);
addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
addEventListener("keydown", shortcut);
// For countdowns and ages.
setInterval(redraw, 1000);

for (;;) {
  await follow();
  await askForToken();
}
