// One state of the explorer, as a URL and as a tool call.
import { href } from "../app/routes.js";

/** @import { Call, Json } from "../app/daemon.js" */
/**
 * @typedef {object} View
 * @property {string} tool
 * @property {string[]} nodes with none, the node that serves the page
 * @property {Json} args the tool's own, and the query arguments
 * @property {boolean} isMerged one table for all nodes, or each node's own result
 * @property {number} [timeout] in seconds
 * @property {number} [skip] nodes to pass over, when they are not merged
 */

export const QUERY_ARGUMENTS = ["where", "sort", "fields", "group_by", "limit", "offset"];
const NODES_PER_PAGE = 20;

/** @param {View} view */
export function hrefOfView({ tool, nodes, args, isMerged, timeout, skip }) {
  const query = nodes.map((node) => ["node", node]);
  if (nodes.length && !isMerged) query.push(["merge", "no"]);
  if (nodes.length && timeout) query.push(["timeout", String(timeout)]);
  if (skip) query.push(["skip", String(skip)]);
  if (Object.keys(args).length) query.push(["args", JSON.stringify(args)]);
  return href("explore", tool, query);
}

/** Throws if `args` is not a JSON object. @param {string} tool @param {URLSearchParams} query @returns {View} */
export function viewOfRoute(tool, query) {
  const args = JSON.parse(query.get("args") ?? "{}");
  if (!(args instanceof Object) || Array.isArray(args)) throw new Error("args must be a JSON object");
  const [timeout, skip] = ["timeout", "skip"].map((name) => Number(query.get(name)) || undefined);
  return { tool, nodes: query.getAll("node"), args, isMerged: query.get("merge") !== "no", timeout, skip };
}

/** @param {View} view @returns {Call} */
export function callOfView({ tool, nodes, args, isMerged, timeout, skip }) {
  if (nodes.length === 0) return { tool, arguments: args };
  const isQuery = (/** @type {[string, unknown]} */ [name]) => isMerged && QUERY_ARGUMENTS.includes(name);
  const own = Object.entries(args).filter((entry) => !isQuery(entry));
  return {
    tool: "fleet_query",
    arguments: {
      tool,
      ...(own.length && { arguments: Object.fromEntries(own) }),
      ...(String(nodes) !== "*" && { nodes }),
      ...(timeout && { timeout_seconds: timeout }),
      ...(isMerged ? { merge: Object.fromEntries(Object.entries(args).filter(isQuery)) } : { limit: NODES_PER_PAGE }),
      ...(!isMerged && skip && { offset: skip }),
    },
  };
}

/** The explorer, showing a call. @param {Call} call @param {string} [node] where to make it */
export function hrefOfCall({ tool, arguments: args = {} }, node) {
  if (tool !== "fleet_query") return hrefOfView({ tool, nodes: node ? [node] : [], args, isMerged: !node });
  const nodes = [args.nodes ?? []].flat().map(String);
  return hrefOfView({
    tool: String(args.tool),
    nodes: nodes.length ? nodes : ["*"],
    args: { ...args.arguments, ...args.merge },
    isMerged: Boolean(args.merge),
    timeout: args.timeout_seconds,
    skip: args.merge ? undefined : Number(args.offset) || undefined,
  });
}
