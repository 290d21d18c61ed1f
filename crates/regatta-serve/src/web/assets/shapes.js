// The shapes of the API's answers. Only the type checker reads this file.

/**
 * @typedef {"unreachable" | "failed" | "applying" | "held" | "pending" | "out-of-sync" | "not-ready" | "drifted"
 *   | "ready"} State
 * @typedef {"healthy" | "progressing" | "degraded" | "suspended" | "unknown"} Health
 * @typedef {"operator" | "reader"} Role
 * @typedef {"approve" | "pause" | "resume" | "rollback"} Action
 * @typedef {{app?: string, target?: string, wave?: string, version?: string, reason?: string}} Pick
 * @typedef {{message: string, hint?: string, app?: string, target?: string}} Problem
 */

/**
 * @typedef {{project: string, isReady: boolean, source: Source, targets: Target[], apps: App[],
 *   leftovers: Address[]}} Board
 * @typedef {Partial<Board> & {apps: App[], names: string[]}} BoardChange
 * @typedef {{location: string, commit: Commit | null, checked: string | null,
 *   trouble: {commit: Commit | null, problems: string[]} | null}} Source
 * @typedef {{id: string, subject: string, author: string, time: string}} Commit
 * @typedef {{name: string, labels: Record<string, string>, isCluster: boolean, isServedHere: boolean}} Target
 * @typedef {{name: string, version: string | null, dependsOn: string[], waves: Wave[], cells: Cell[],
 *   obstacle: string | null, isRolling: boolean}} App
 * @typedef {{name: string, targets: number[], parallel: number, tolerate: number, soakSeconds: number | null,
 *   needsApproval: boolean, hasSchedule: boolean}} Wave
 * @typedef {{target: number, state: State, message?: string, version?: string, remedy?: "approve" | "resume",
 *   soaksUntil?: string}} Cell
 * @typedef {{app: string, target: string, namespace: string}} Address
 */

/**
 * @typedef {{kind: string, namespace: string, name: string, group: string}} Id
 * @typedef {Id & {health: Health, reason: string, rollout: {ready: number, desired: number} | null,
 *   causes: {message: string, pods: number, logs: string[]}[]}} Sighting
 * @typedef {"gap" | {same?: string, added?: string, removed?: string}} Line
 * @typedef {{path: string, label: string, before?: unknown, after?: unknown, lines?: Line[],
 *   change: "added" | "removed" | "changed" | "hidden" | "reordered" | "lines", drift?: {by: string | null}}} Field
 * @typedef {Id & {action: "create" | "update" | "replace" | "delete", fields?: Field[], images?: string[],
 *   reason?: string, notes?: string[], operations?: {kind: string, container: string, host: string}[]}} Change
 * @typedef {{number: number, version: string, purpose: "apply" | "rollback" | "destroy", to?: number,
 *   outcome: "applying" | "applied" | "healthy" | "held" | "failed" | "interrupted", by: string, started: string,
 *   message: string, commit?: string}} Revision
 * @typedef {{scope: "release" | "wave" | "app" | "target", by: string, at: string, reason: string}} Pause
 * @typedef {Address & {state: State, message: string, revision: number, version?: string | null,
 *   objects?: Sighting[], unready?: Sighting[], drifted?: (Id & {missing: boolean, fields: Field[]})[],
 *   gates?: {pauses?: Pause[]} | null, graph?: (Id & {after: Id[]})[], changes: Change[],
 *   revisions?: Revision[]}} Release
 * @typedef {{releases: (Address & {revisions: Revision[]})[], errors?: Problem[]}} History
 * @typedef {{releases: Release[], errors?: Problem[]}} Preview
 */

/**
 * All that the page is drawn from.
 * @typedef {{board: Board, route: import("./route.js").Route, mayAct: boolean, now: number}} Scene
 */

export {};
