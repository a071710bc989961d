// Anthropic's Messages API.
import { argumentText, demand, demandKeys, demandSame, demandTool, named, pieces, seal } from "./wire.js";

const blocksOf = (message) => (Array.isArray(message?.content) ? message.content : []);

export const anthropic = {
  path: "messages",
  corsHeaders: "content-type, x-api-key, anthropic-version, anthropic-dangerous-direct-browser-access",
  key: (headers) => headers["x-api-key"] ?? headers.authorization?.replace(/^Bearer /, ""),
  error: ({ message, type = "invalid_request_error", details }) => ({
    type: "error",
    error: { type, message, details },
    request_id: "req_1",
  }),
  contextFull: { message: "prompt is too long: 210000 tokens > 200000 maximum" },

  /** One to a page, so that a client must follow `after_id`. */
  models(query) {
    const id = query.has("after_id") ? "stand-in-small" : "stand-in-large";
    const model = { type: "model", id, display_name: id, max_tokens: 64_000, max_input_tokens: 200_000 };
    return { data: [model], has_more: !query.has("after_id"), first_id: id, last_id: id };
  },

  /** Returns the results of the calls so far. */
  check(body, headers) {
    demand(headers["anthropic-version"] === "2026-10-21", "anthropic-version: not a known version");
    demand(
      !headers.origin || headers["anthropic-dangerous-direct-browser-access"] === "true",
      "a browser must say that it is one",
    );
    demandKeys(body, ["model", "max_tokens", "messages", "stream"], ["system", "tools", "cache_control"]);
    demand(Number.isInteger(body.max_tokens) && body.max_tokens <= 64_000, "max_tokens: out of range");
    for (const tool of body.tools ?? []) {
      demandKeys(tool, ["name", "input_schema"], ["description"]);
      demandTool(tool.name, tool.input_schema);
    }
    const { messages } = body;
    demand(messages[0]?.role === "user", "the first message must be the user's");
    for (const [at, message] of [...messages, undefined].entries()) {
      const uses = blocksOf(messages[at - 1]).filter(({ type }) => type === "tool_use");
      const results = blocksOf(message).filter(({ type }) => type === "tool_result");
      demandSame(
        results.map((block) => block.tool_use_id),
        uses.map(({ id }) => id),
        "each tool_use needs one tool_result in the next message",
      );
      if (message) checkMessage(message, seal(body.system, body.tools, messages.slice(0, at)));
    }
    return messages.flatMap(blocksOf).flatMap((block) => (block.type === "tool_result" ? [block.content] : []));
  },

  *stream(body, { thinking, text, calls = [], isCutShort, stopReason, usage }, id) {
    const counts = {
      input_tokens: usage.input - 100,
      cache_read_input_tokens: 100,
      cache_creation_input_tokens: 0,
      output_tokens: 1,
    };
    const message = {
      id: `msg_${id}`,
      type: "message",
      role: "assistant",
      model: body.model,
      content: [],
      stop_reason: null,
      stop_sequence: null,
      usage: counts,
    };
    yield named({ type: "message_start", message });
    yield named({ type: "ping" });
    const deltas = (type, field, whole) => pieces(whole).map((piece) => ({ type, [field]: piece }));
    const signature = seal(seal(body.system, body.tools, body.messages), thinking ?? "");
    const blocks = [
      [
        { type: "thinking", thinking: "", signature: "" },
        [...deltas("thinking_delta", "thinking", thinking), { type: "signature_delta", signature }],
      ],
      ...(text ? [[{ type: "text", text: "" }, deltas("text_delta", "text", text)]] : []),
      ...calls.map(([name, args], at) => [
        { type: "tool_use", id: `toolu_${id}_${at}`, name, input: {} },
        deltas("input_json_delta", "partial_json", argumentText(args)),
      ]),
    ];
    for (const [index, [content_block, changes]] of blocks.entries()) {
      yield named({ type: "content_block_start", index, content_block });
      for (const delta of changes) yield named({ type: "content_block_delta", index, delta });
      yield named({ type: "content_block_stop", index });
    }
    const stop_reason = stopReason ?? (isCutShort ? "max_tokens" : calls.length ? "tool_use" : "end_turn");
    yield named({
      type: "message_delta",
      delta: { stop_reason, stop_sequence: null },
      usage: { output_tokens: usage.output },
    }) + named({ type: "message_stop" });
  },

  streamError: (message) => named({ type: "error", error: { type: "overloaded_error", message } }),
};

function checkMessage(message, history) {
  demandKeys(message, ["role", "content"]);
  demand(
    ["user", "assistant"].includes(message.role) && message.content.length > 0,
    "a message needs a role and content",
  );
  const blocks = blocksOf(message);
  demand(
    !blocks.some(({ type }) => type === "tool_use") || blocks[0].type === "thinking",
    "thinking blocks must be sent back",
  );
  for (const block of blocks) {
    if (block.type === "thinking")
      demand(
        block.signature === seal(history, block.thinking),
        "this thinking block is bound to a different conversation",
      );
    else if (block.type === "text") demand(block.text, "text content blocks must be non-empty");
    else if (block.type === "tool_use") demand(block.input?.constructor === Object, "tool_use.input must be an object");
    else demandKeys(block, ["type", "tool_use_id", "content"], ["is_error"]);
  }
}
