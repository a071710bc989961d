// Chat Completions, as Ollama, llama.cpp, vLLM and OpenRouter speak it. They differ, so it is read leniently.
import { bearer, providerError, resultText } from "./provider.js";

/** @import { Json } from "../app/daemon.js" */
/** @import { Draft, Prompt, Provider, Reply } from "./provider.js" */

/** @type {Record<string, Reply["ending"]>} */
const ENDINGS = { length: "cut", content_filter: "refused" };

/** @type {Provider} */
export const compatible = {
  label: "OpenAI-compatible server",
  defaultUrl: "http://localhost:11434/v1",
  needsKey: false,
  headers: bearer,
  path: "chat/completions",
  body: ({ model, system, tools, turns }) => ({
    model,
    messages: [{ role: "system", content: system }, ...turns.flatMap(messages)],
    ...(tools.length && {
      tools: tools.map(({ name, description, schema }) => ({
        type: "function",
        function: { name, description, parameters: schema },
      })),
    }),
    stream: true,
    stream_options: { include_usage: true },
  }),
  read,
  async models(get) {
    /** @type {Json[]} */
    const listed = (await get("models")).data;
    const models = listed.map(({ id, context_length, max_model_len }) => ({
      id,
      context_tokens: context_length ?? max_model_len,
    }));
    return models.sort((a, b) => a.id.localeCompare(b.id));
  },
};

/** @param {Prompt["turns"][number]} turn @param {number} at @param {Prompt["turns"]} turns @returns {Json[]} */
function messages(turn, at, turns) {
  if (turn.role === "assistant") {
    const results = turn.calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: resultText(call) }));
    return [turn.native ?? { role: "assistant", content: turn.text }, ...results];
  }
  // Many chat templates refuse a user's message that does not follow an answer.
  const before = turns[at - 1];
  const wasUnanswered = before && (before.role === "user" || before.calls.length > 0);
  const own = { role: "user", content: turn.text };
  return wasUnanswered ? [{ role: "assistant", content: "(interrupted)" }, own] : [own];
}

/** @param {AsyncIterable<Json>} events @param {Draft} draft @returns {Promise<Reply | undefined>} */
async function read(events, draft) {
  /** @type {Json[]} */
  const calls = [];
  /** @type {Json[]} */
  const details = [];
  let [content, reasoning, finishReason] = ["", "", ""];
  let usage;
  let hasRefused = false;
  for await (const chunk of events) {
    if (chunk.error) throw providerError(chunk.error);
    if (chunk.usage) usage = { input_tokens: chunk.usage.prompt_tokens, output_tokens: chunk.usage.completion_tokens };
    const { delta, finish_reason } = chunk.choices?.[0] ?? {};
    finishReason = finish_reason || finishReason;
    content += delta?.content || delta?.refusal || "";
    hasRefused ||= Boolean(delta?.refusal);
    reasoning += delta?.reasoning || delta?.reasoning_content || "";
    details.push(...(delta?.reasoning_details ?? []));
    for (const piece of delta?.tool_calls ?? []) addPiece(calls, piece);
    const [thought, answer] = splitThinking(content);
    [draft.reasoning, draft.text] = [reasoning + thought, answer];
  }
  if (!finishReason) return undefined;
  const tool_calls = calls.map(finished);
  return {
    // Some say `stop` despite their calls, so the calls decide what follows.
    ending: hasRefused ? "refused" : (ENDINGS[finishReason] ?? "done"),
    calls: tool_calls.map((call) => ({ id: call.id, ...call.function })),
    native: {
      role: "assistant",
      content: draft.text,
      ...(calls.length && { tool_calls: tool_calls.map(echoable) }),
      ...(details.length && { reasoning_details: details }),
    },
    usage,
  };
}

/** @param {string} content @returns {[thought: string, answer: string]} */
function splitThinking(content) {
  const [whole, thought] = /^\s*<think>(.*?)(?:<\/think>|$)/s.exec(content) ?? ["", ""];
  return [thought, content.slice(whole.length)];
}

/** A piece goes by its id, else by its index, else to the last call. Unknown fields are kept, to be sent back. @param {Json[]} calls @param {Json} piece */
function addPiece(calls, { id, index, function: named, ...rest }) {
  const isNamedAgain = (/** @type {Json} */ call) => named?.name && call.name && index === undefined;
  let call = calls.findLast((known) => (id ? known.id === id : index === undefined || known.index === index));
  if (!call || (!id && isNamedAgain(call))) {
    call = { id, index, name: "", text: "", rest: {} };
    calls.push(call);
  }
  call.name ||= named?.name ?? "";
  call.text += named?.arguments instanceof Object ? JSON.stringify(named.arguments) : (named?.arguments ?? "");
  Object.assign(call.rest, rest);
}

/** An id is made up if there is none: nine letters and digits, which the strictest templates ask for. @param {Json} call */
const finished = ({ id, name, text, rest }) => ({
  ...rest,
  id: id || Math.random().toString(36).slice(2, 11).padEnd(9, "0"),
  type: "function",
  function: { name, arguments: text || "{}" },
});

/** Servers parse the arguments of past calls, so one that is not JSON would fail every later request. @param {Json} call */
function echoable(call) {
  try {
    JSON.parse(call.function.arguments);
    return call;
  } catch {
    return { ...call, function: { ...call.function, arguments: "{}" } };
  }
}
