// The buttons that change something. Each opens a dialog that says what it will do.
//
// A dialog keeps what was on the page when it opened, so a later commit is never approved unseen.

import { act, explain, get, sentence } from "./api.js";
import { changeList } from "./differences.js";
import { byId, draw, h } from "./dom.js";
import { outdateLookups } from "./lookup.js";
import { count, grouped, listed, short, version } from "./words.js";

/**
 * @import { Content } from "./dom.js"
 * @import { App, Cell, Pick, Preview, Scene } from "./shapes.js"
 * @typedef {object} Question
 * @property {string} title
 * @property {Content} body
 * @property {string} verb
 * @property {boolean} [isDrastic]
 * @property {(form: FormData) => Promise<string | Question>} [confirm] Returns what was done, or asks again.
 */

const NOTICE_TIME = 5000;
let noticeTimer = 0;

/** @param {string} text */
export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => byId("notice").replaceChildren(), NOTICE_TIME);
}

/**
 * @param {Question} first
 * @param {Promise<Question>} [next] Takes its place when it comes.
 */
function ask(first, next) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "question");
  dialog.onclose = () => dialog.remove();

  /** @param {Question} question */
  const show = (question, problem = "", isBusy = false) => {
    const { title, body, verb, isDrastic, confirm } = question;
    /** @param {SubmitEvent & {target: HTMLFormElement}} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      if (!confirm || isBusy) return;
      show(question, "", true);
      try {
        const outcome = await confirm(new FormData(event.target));
        if (typeof outcome !== "string") return show(outcome);
        dialog.close();
        notify(outcome);
      } catch (error) {
        if (dialog.open) show(question, explain(error));
        else notify(explain(error));
      } finally {
        outdateLookups();
      }
    };
    const footer = h(
      "footer",
      {},
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h(isDrastic ? "button.drastic" : "button.primary", { disabled: !confirm, "aria-busy": isBusy && "true" }, verb),
    );
    const alert = h("p.problem", { role: "alert" }, problem);
    draw(dialog, h("form", { onsubmit }, h("h2", { id: "question" }, title), h("div.body", {}, body), alert, footer));
  };
  show(first);
  dialog.showModal();
  next?.then(show, (error) => show({ ...first, body: undefined }, explain(error)));
}

/** @param {Pick} pick */
function subject({ app, target, wave }) {
  if (wave) return `wave ${wave} of ${app}`;
  return target ? `${app ?? "every app"} on ${target}` : `${app}`;
}

/**
 * @param {Scene} scene
 * @param {App} app
 * @param {Cell[]} cells
 * @param {Pick} pick
 */
export function approveButton({ board, mayAct }, app, cells, pick) {
  const waiting = cells.filter((it) => it.remedy === "approve");
  const shown = app.version;
  if (!mayAct || !shown || !waiting.length) return undefined;
  const verb = `Approve ${short(shown)}`;
  const onclick = () => {
    const targets = waiting.map((it) => board.targets[it.target]?.name ?? "");
    const reasons = [...new Set(waiting.map((it) => it.message))];
    ask({
      title: `Approve ${subject(pick)}?`,
      body: [
        h("p", {}, "Version ", version(shown), ` may then go to ${listed(targets, 8)}.`),
        reasons.map((reason) => h("p.quote", {}, reason)),
      ],
      verb,
      confirm: () => act("approve", { ...pick, version: shown }).then(() => `Approved version ${short(shown)}.`),
    });
  };
  return h("button.primary", { key: "approve", onclick }, verb);
}

/**
 * @param {Scene} scene
 * @param {Pick} pick
 */
export function pauseButton({ mayAct }, pick) {
  const onclick = () =>
    ask({
      title: `Pause ${subject(pick)}?`,
      body: [
        h("p", {}, "A release that has begun is finished. No other begins until someone resumes it."),
        h("label", {}, "Reason", h("input", { name: "reason", required: true, maxlength: 500, autofocus: true })),
      ],
      verb: "Pause",
      confirm: (form) =>
        act("pause", { ...pick, reason: String(form.get("reason")) }).then(() => `Paused ${subject(pick)}.`),
    });
  return mayAct && h("button", { key: "pause", onclick }, "Pause");
}

/**
 * @param {Scene} scene
 * @param {Pick} pick
 */
export function resumeButton({ mayAct }, pick, label = "Resume") {
  const onclick = () =>
    ask({
      title: `Resume ${subject(pick)}?`,
      body: h("p", {}, "It follows the source again, even to a version that has failed or was rolled back."),
      verb: "Resume",
      confirm: () => act("resume", pick).then(() => `Resumed ${subject(pick)}.`),
    });
  return mayAct && h("button", { key: "resume", onclick }, label);
}

/**
 * @param {Scene} scene
 * @param {Pick} pick
 */
export function rollbackButton({ mayAct }, pick) {
  const title = `Roll back ${subject(pick)}${pick.version ? ` to ${short(pick.version)}` : ""}?`;
  const frame = { title, verb: "Roll back", isDrastic: true };
  const preview = async () => /** @type {Preview} */ (await get("rollback-preview", pick));
  /** @param {Preview} plan */
  const essence = (plan) => JSON.stringify(plan.releases.map((it) => [it.target, it.version, it.changes]));

  /**
   * @param {Preview} shown
   * @returns {Question}
   */
  const question = (shown, warning = "") => {
    const confirm = async () => {
      const fresh = await preview();
      if (essence(fresh) !== essence(shown)) return question(fresh, "This has changed since it was first shown.");
      await act("rollback", pick);
      return `Rolling back ${subject(pick)}.`;
    };
    const body = [warning && h("p.problem", { role: "alert" }, warning), rollbackPlan(shown)];
    return { ...frame, body, confirm: shown.releases.some((it) => it.changes.length) ? confirm : undefined };
  };
  const onclick = () =>
    ask({ ...frame, body: h("p.faint.loading", {}, "Working out what would change…") }, preview().then(question));
  if (!mayAct) return undefined;
  return pick.version
    ? h("button.quiet", { onclick, "aria-label": `Roll back to this: ${short(pick.version)}` }, "Roll back to this")
    : h("button", { key: "rollback", onclick }, "Roll back");
}

/** @param {Preview} preview */
function rollbackPlan({ releases, errors = [] }) {
  const changing = releases.filter((it) => it.changes.length);
  const groups = grouped(changing, (it) => JSON.stringify([it.version, it.changes]));
  const scope = changing.length
    ? `This changes ${count(changing.length, "target")} now. It waits for no wave, approval, pause or schedule.`
    : "There is nothing to change.";
  return [
    h("p", {}, scope),
    errors.map((problem) => h("p.problem", {}, sentence(problem))),
    groups.map((group) => [
      h("h3", {}, `${listed(group.map((it) => it.target))} → `, version(group[0].version)),
      changeList(group[0].changes),
    ]),
  ];
}
