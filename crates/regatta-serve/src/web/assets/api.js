// Requests to the server, and the half of the session that the page holds.

/** @import { Action, Pick, Problem, Role } from "./shapes.js" */

const PROOF = "regatta-proof";
const NAME = "regatta-name";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Problem[]} problems
   */
  constructor(status, problems) {
    super(problems.map(sentence).join("\n") || `The server answered with status ${status}.`);
    this.status = status;
  }
}

/** @param {Problem} problem */
export function sentence({ target, message, hint }) {
  return `${target ? `${target}: ` : ""}${message}${hint ? ` (${hint})` : ""}`;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The server cannot be reached.";
}

/** @param {unknown} error */
export function isSignedOut(error) {
  return error instanceof Refusal && error.status === 401;
}

/**
 * @param {string} path Relative, so that a proxy may serve the page under any prefix.
 * @param {RequestInit} options
 */
export async function request(path, options = {}) {
  const headers = { "content-type": "application/json", [PROOF]: localStorage.getItem(PROOF) ?? "" };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.errors ?? []);
}

/**
 * @param {string} path
 * @param {Pick} query
 * @returns {Promise<unknown>}
 */
export async function get(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return (await request(`${path}?${new URLSearchParams(given)}`)).json();
}

/**
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * @param {Action} action
 * @param {Pick} pick
 */
export function act(action, pick) {
  return post(`actions/${action}`, { ...pick, by: localStorage.getItem(NAME) ?? "" });
}

/** @returns {Promise<Role>} */
export async function currentRole() {
  return (await (await request("access")).json()).role;
}

/**
 * @param {string} token
 * @param {string} name
 */
export async function signIn(token, name) {
  const { proof } = await post("session", { token });
  localStorage.setItem(PROOF, proof);
  localStorage.setItem(NAME, name);
}

export async function signOut() {
  localStorage.removeItem(PROOF);
  // Without its proof the cookie opens nothing, so a failure here does no harm.
  await request("session", { method: "DELETE" }).catch(() => {});
  location.reload();
}
