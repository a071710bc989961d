// OpenAI's Responses API.
import { bearer, providerError, resultText } from "./provider.js";

/** @import { Json } from "../app/daemon.js" */
/** @import { Draft, Prompt, Provider, Reply } from "./provider.js" */

/** The listing does not say what a model can do. */
const NOT_FOR_CHAT = /embedding|whisper|tts|dall-e|image|moderation|audio|realtime|transcribe|sora/;

/** @type {Provider} */
export const openai = {
  label: "OpenAI",
  defaultUrl: "https://api.openai.com/v1",
  needsKey: true,
  headers: bearer,
  path: "responses",
  body: ({ model, system, tools, turns }) => ({
    model,
    instructions: system,
    tools: tools.map(({ name, description, schema }) => ({
      type: "function",
      name,
      description,
      parameters: schema,
      strict: false,
    })),
    input: turns.flatMap(items),
    store: false,
    stream: true,
  }),
  read,
  async models(get) {
    /** @type {{id: string, created: number}[]} */
    const listed = (await get("models")).data;
    const newestFirst = listed.toSorted((a, b) => b.created - a.created);
    return newestFirst.filter(({ id }) => !NOT_FOR_CHAT.test(id)).map(({ id }) => ({ id }));
  },
};

/** @param {Prompt["turns"][number]} turn @returns {Json[]} */
function items(turn) {
  if (turn.role === "user" || !turn.native) return [{ role: turn.role, content: turn.text }];
  return [
    ...turn.native,
    ...turn.calls.map((call) => ({ type: "function_call_output", call_id: call.id, output: resultText(call) })),
  ];
}

/** @param {AsyncIterable<Json>} events @param {Draft} draft @returns {Promise<Reply | undefined>} */
async function read(events, draft) {
  /** @type {Json[]} */
  const native = [];
  for await (const event of events) {
    switch (event.type) {
      case "response.output_text.delta":
      case "response.refusal.delta":
        draft.text += event.delta;
        break;
      case "response.reasoning_summary_text.delta":
        draft.reasoning += event.delta;
        break;
      case "response.output_item.done":
        native.push(event.item);
        if (event.item.type === "message") draft.text += "\n\n";
        break;
      case "error":
        throw providerError(event.error ?? event);
      case "response.failed":
        throw providerError(event.response.error);
      case "response.completed":
      case "response.incomplete":
        return reply(event.response, native);
    }
  }
  return undefined;
}

/** @param {Json} response @param {Json[]} native @returns {Reply} */
function reply({ status, incomplete_details, usage }, native) {
  const whyIncomplete = incomplete_details?.reason === "content_filter" ? "refused" : "cut";
  const calls = native.filter(({ type }) => type === "function_call");
  // The model's own refusal is a part of a response that counts as completed.
  const parts = native.flatMap(({ content }) => content ?? []);
  const whenComplete = parts.some(({ type }) => type === "refusal") ? "refused" : "done";
  return {
    ending: status === "incomplete" ? whyIncomplete : whenComplete,
    calls: calls.map((item) => ({ id: item.call_id, name: item.name, arguments: item.arguments })),
    native,
    usage: usage ? { input_tokens: usage.input_tokens, output_tokens: usage.output_tokens } : undefined,
  };
}
