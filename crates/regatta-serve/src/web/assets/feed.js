// Follows the server's events, and keeps the board that they add up to.
//
// `EventSource` cannot send the session's proof, and does not say why it failed.

import { currentRole, isSignedOut, request } from "./api.js";
import { redraw } from "./redraw.js";

/** @import { Board, BoardChange, Role } from "./shapes.js" */

/** The server sends something every 5 s. */
const LONGEST_SILENCE = 12_000;
const RETRY = 1000;

export const feed = {
  /** @type {Board | undefined} */
  board: undefined,
  /** @type {Role | undefined} */
  role: undefined,
  /** When the last event came, while the connection is lost. @type {number | undefined} */
  lostSince: undefined,
};

let clockOffset = 0;
let lastHeard = Date.now();

/** By the server's clock. */
export function now() {
  return Date.now() + clockOffset;
}

/** Returns once the session has ended. */
export async function follow() {
  for (;;) {
    try {
      await listen();
    } catch (error) {
      if (isSignedOut(error)) break;
    }
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    } else {
      feed.lostSince = lastHeard;
      redraw();
      await new Promise((resolve) => setTimeout(resolve, RETRY));
    }
  }
  Object.assign(feed, { board: undefined, role: undefined, lostSince: undefined });
  redraw();
}

async function listen() {
  const line = new AbortController();
  const hangUp = () => line.abort();
  // A browser has six connections for a server, and tabs in the background would use them up.
  document.addEventListener("visibilitychange", () => document.hidden && hangUp(), { signal: line.signal });
  let watchdog = setTimeout(hangUp, LONGEST_SILENCE);
  try {
    feed.role = await currentRole();
    const { body } = await request("events", { signal: line.signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(hangUp, LONGEST_SILENCE);
      const events = (unfinished + chunk.value).split("\n\n");
      unfinished = events.pop() ?? "";
      events.forEach(receive);
    }
  } finally {
    clearTimeout(watchdog);
    hangUp();
  }
}

/** @param {string} event */
function receive(event) {
  const [, name, json = "null"] = /^event: (\w+)\ndata: (.*)$/s.exec(event) ?? [];
  const data = JSON.parse(json);
  if (name === "time") clockOffset = Date.parse(data) - Date.now();
  if (name === "board") Object.assign(feed, { board: data, lostSince: undefined });
  if (name === "change" && feed.board) feed.board = changed(feed.board, data);
  lastHeard = now();
  redraw();
}

/**
 * @param {Board} board
 * @param {BoardChange} change
 * @returns {Board}
 */
function changed(board, { names, apps, ...rest }) {
  const newest = new Map([...board.apps, ...apps].map((app) => [app.name, app]));
  return { ...board, ...rest, apps: names.flatMap((name) => newest.get(name) ?? []) };
}
