// The loop of asking the model and running its calls. It goes on while the user looks at other views.
// It fires `change` when the conversation does, `draft` as an answer streams, and `continued` when it moves on.
import { callTool } from "../app/daemon.js";
import { settings } from "../app/settings.js";
import { counted } from "../lib/format.js";
import { messageOf } from "../lib/widgets.js";
import { complete } from "../providers/client.js";
import { ContextFull } from "../providers/provider.js";
import { hasAnswer, newConversation, promptOf, saveConversation } from "./conversation.js";
import { setupFor } from "./setup.js";
import { cutText, shorten } from "./shorten.js";
import { isNearlyFull, summarise } from "./summary.js";

/** @import { Catalogue } from "../app/daemon.js" */
/** @import { Prompt } from "../providers/provider.js" */
/** @import { Conversation, ToolCall, Turn } from "./conversation.js" */

const INTERRUPTED = { text: "The call was interrupted before it gave a result.", is_error: true };
const NO_SUMMARY = "The context is full, and the model gave no usable summary.";
const UNFINISHED = {
  paused: "The model paused before it had finished.",
  cut: "The answer reached the model's output limit, and is incomplete.",
  refused: "The model declined to answer.",
  malformed: "The model's answer was malformed, and the provider discarded it.",
};

/** Those that this tab has open, by id. @type {Map<string, Session>} */
export const sessions = new Map();

export class Session extends EventTarget {
  draft = { text: "", reasoning: "" };
  status = "";
  /** Why it is not stored. */
  trouble = "";
  /** @type {AbortController | undefined} */
  #running;
  #catalogue;

  /** @param {Conversation} conversation @param {Catalogue} catalogue */
  constructor(conversation, catalogue) {
    super();
    this.conversation = conversation;
    this.#catalogue = catalogue;
    sessions.set(conversation.id, this);
    // The page may have been closed in the middle of a step, and every call needs a result.
    for (const turn of conversation.turns)
      if (turn.role === "assistant") for (const call of turn.calls) call.result ??= INTERRUPTED;
  }

  get isRunning() {
    return this.#running !== undefined;
  }

  /** @param {string} text */
  ask(text) {
    this.#add({ role: "user", text: settings.withoutSecrets(text) });
    this.#run(0);
  }

  /** Sends the same history again. */
  resume() {
    while (this.conversation.turns.at(-1)?.role === "note") this.conversation.turns.pop();
    this.#run(0);
  }

  stop() {
    this.#running?.abort();
  }

  /** After this it stores nothing more. */
  close() {
    sessions.delete(this.conversation.id);
    this.stop();
  }

  /** @param {number} stepsTaken */
  async #run(stepsTaken) {
    this.#running = new AbortController();
    const { signal } = this.#running;
    this.#changed();
    try {
      await this.#takeSteps(stepsTaken, signal);
    } catch (error) {
      const text = signal.aborted ? "Stopped." : settings.withoutSecrets(messageOf(error));
      this.#add({ role: "note", kind: signal.aborted ? "stopped" : "error", text, partial: this.draft.text.trim() });
    }
    this.#running = undefined;
    this.#changed();
  }

  /** @param {number} stepsTaken @param {AbortSignal} signal */
  async #takeSteps(stepsTaken, signal) {
    const { conversation } = this;
    const { provider, accounts, max_steps } = settings.current;
    // Until something is bound to it, a corrected setting still applies.
    if (!hasAnswer(conversation) && accounts[provider])
      conversation.setup = setupFor(provider, accounts[provider], this.#catalogue);
    for (let step = stepsTaken; step < max_steps; step++) {
      try {
        if (hasAnswer(conversation) && isNearlyFull(conversation)) throw new ContextFull();
        if (!(await this.#step(signal))) return;
      } catch (error) {
        if (!(error instanceof ContextFull)) throw error;
        if (hasAnswer(conversation)) return this.#continueElsewhere(step, signal);
        throw new Error(
          `The question and the tools do not fit this model's context. Try the compact tool set in Settings. ${error.message}`,
        );
      }
    }
    this.#add({
      role: "note",
      kind: "limit",
      text: `Paused after ${counted(max_steps, "step")}, the limit for one question.`,
    });
  }

  /** Returns whether the model has more to do. @param {AbortSignal} signal */
  async #step(signal) {
    const { ending, calls, native, usage } = await this.#complete(promptOf(this.conversation), "Thinking…", signal);
    const [text, reasoning] = [this.draft.text.trim(), this.draft.reasoning.trim()];
    if (ending === "full") throw new ContextFull();
    if (ending === "cut" && text) {
      // Only its words are kept: a call or a thought that was cut off can be neither run nor sent back.
      this.#add({ role: "assistant", text, reasoning, calls: [], usage });
      this.#add({ role: "note", kind: "info", text: UNFINISHED.cut });
      return false;
    }
    if (ending !== "done" && ending !== "paused") throw new Error(UNFINISHED[ending]);
    if (ending === "done" && !text && !calls.length) throw new Error("The model's answer was empty.");
    this.#add({ role: "assistant", text, reasoning, calls, native, usage });
    await Promise.all(calls.map((call) => this.#call(call, signal)));
    signal.throwIfAborted();
    return calls.length > 0 || ending === "paused";
  }

  /** @param {Prompt} prompt @param {string} doing @param {AbortSignal} signal */
  #complete(prompt, doing, signal) {
    const { provider, base_url } = this.conversation.setup;
    const account = settings.current.accounts[provider];
    if (account?.base_url !== base_url) {
      throw new Error(`This conversation was held with ${base_url}. Set that in Settings again, or start a new one.`);
    }
    const onProgress = (/** @type {string} */ status) => {
      this.status = status || doing;
      this.dispatchEvent(new Event("draft"));
    };
    this.draft = { text: "", reasoning: "" };
    onProgress("");
    return complete(provider, account, prompt, { signal, draft: this.draft, onProgress });
  }

  /** @param {ToolCall} call @param {AbortSignal} signal */
  async #call(call, signal) {
    const budget = this.conversation.setup.result_characters;
    const started = performance.now();
    let [text, is_error] = ["", false];
    try {
      const result = await callTool({ tool: call.name, arguments: argumentsOf(call) }, signal);
      text = shorten(JSON.parse(JSON.stringify(result), withoutSecrets), budget);
    } catch (error) {
      [text, is_error] = [
        signal.aborted ? INTERRUPTED.text : cutText(settings.withoutSecrets(messageOf(error)), budget),
        true,
      ];
    }
    call.result = { text, is_error, duration_seconds: (performance.now() - started) / 1000 };
    this.#changed();
  }

  /** @param {number} stepsTaken @param {AbortSignal} signal */
  async #continueElsewhere(stepsTaken, signal) {
    const { conversation } = this;
    let usage;
    const summary = await summarise(conversation, async (prompt) => {
      const reply = await this.#complete(prompt, "The context is full. Summarising…", signal);
      if (reply.ending === "full") throw new ContextFull("Not even a summary fits this model's context.");
      // The summary is all that the next conversation knows, so part of one will not do.
      if (reply.ending !== "done") throw new Error(`${NO_SUMMARY} ${UNFINISHED[reply.ending]}`);
      if (reply.calls.length || !this.draft.text.trim()) throw new Error(NO_SUMMARY);
      usage = reply.usage;
      return this.draft.text.trim();
    });
    const title = `${conversation.title.replace(/ \(continued\)$/, "").slice(0, 68)} (continued)`;
    const next = new Session(
      { ...newConversation(title, conversation.setup), continues: conversation.id },
      this.#catalogue,
    );
    conversation.continued_in = next.conversation.id;
    this.#add({
      role: "note",
      kind: "info",
      text: "The model's context was full, so this goes on from a summary.",
      usage,
    });
    next.#add({ role: "user", text: conversation.turns.findLast((turn) => turn.role === "user")?.text ?? "", summary });
    next.#run(stepsTaken);
    this.dispatchEvent(new Event("continued"));
  }

  /** @param {Turn} turn */
  #add(turn) {
    this.conversation.turns.push(turn);
    this.draft = { text: "", reasoning: "" };
    this.status = "";
    this.#changed();
  }

  #changed() {
    if (sessions.get(this.conversation.id) !== this) return;
    this.conversation.updated = new Date().toISOString();
    try {
      saveConversation(this.conversation);
      this.trouble = "";
    } catch (error) {
      this.trouble = messageOf(error);
    }
    this.dispatchEvent(new Event("change"));
  }
}

/** A log line or a command line may hold the token. @param {string} _ @param {unknown} value */
const withoutSecrets = (_, value) => (typeof value === "string" ? settings.withoutSecrets(value) : value);

/** Throws, for the model to read, if they are not an object. @param {ToolCall} call @returns {import("../app/daemon.js").Json} */
export function argumentsOf(call) {
  const parsed = JSON.parse(call.arguments.trim() || "{}", withoutSecrets);
  if (!(parsed instanceof Object) || Array.isArray(parsed)) throw new Error("The arguments must be one JSON object.");
  return parsed;
}
