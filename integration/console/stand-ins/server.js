// Stands in for the three providers: it refuses what is malformed, and streams what a test has scripted.
//
// A step of a script is `{thinking, text, calls: [[name, arguments]]}`, or a function from the results so far to one.
// It may add `isCutShort` (the output limit), or `instead` of the final event: "end", "reset", "hang" or "error".
// For Anthropic, `stopReason` gives any other ending.
// `{status, error, headers}` is a refusal, and `{isFull: true}` the one for a full context.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { anthropic } from "./anthropic.js";
import { compatible } from "./completions.js";
import { openai } from "./responses.js";
import { demand, Malformed } from "./wire.js";

export const KEY = "sk-a-key-for-the-stand-in";
const FORMATS = { anthropic, openai, compatible };
export const PROVIDERS = Object.keys(FORMATS);

function parsed(result) {
  try {
    return JSON.parse(result);
  } catch {
    return result;
  }
}

export async function startStandIn() {
  const standIn = {
    script: [],
    /** Each request for an answer that was well-formed, as `{body, headers, results}`. */
    received: [],
    rejections: [],
    allowsBrowsers: true,
    /** As OpenAI is said to: the refusal of a POST's key has no CORS header. */
    hidesRefusals: false,
    url: (provider) => `http://127.0.0.1:${server.address().port}/${provider}/v1`,
    stop: () => server.close().closeAllConnections(),
  };

  async function answer(request, response, format, path, query) {
    const json = (status, body, headers) =>
      response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
    if (request.method === "OPTIONS")
      return response.writeHead(204, { "access-control-allow-headers": format.corsHeaders }).end();
    if (format.key(request.headers) !== KEY) {
      if (standIn.hidesRefusals && request.method === "POST") response.removeHeader("access-control-allow-origin");
      return json(401, format.error({ type: "authentication_error", message: "invalid key" }));
    }
    if (request.method === "GET" && path === "models") return json(200, format.models(query));
    if (request.method !== "POST" || path !== format.path)
      return json(404, format.error({ type: "not_found_error", message: "not found" }));

    const body = parsed(await text(request));
    let results;
    try {
      demand(
        request.headers["content-type"] === "application/json" && body.stream === true,
        "send JSON, and ask for a stream",
      );
      results = format.check(body, request.headers).map(parsed);
      demand(standIn.script.length > 0, "the script has no more steps");
    } catch (error) {
      standIn.rejections.push(error instanceof Malformed ? error.message : error.stack);
      return json(400, format.error({ message: error.message }));
    }
    const id = standIn.received.push({ body, headers: request.headers, results });
    const next = standIn.script.shift();
    const step = typeof next === "function" ? next(results) : next;
    if (step.isFull) return json(400, format.error(format.contextFull));
    if (step.status) return json(step.status, format.error(step.error), step.headers);

    const events = [...format.stream(body, { usage: { input: 1000 * id, output: 50 }, ...step }, id)];
    if (step.instead) events.splice(-1, 1, step.instead === "error" ? format.streamError("Overloaded") : "");
    response.writeHead(200, { "content-type": "text/event-stream" });
    // Pieces of a fixed size end in the middle of lines and of characters.
    const bytes = Buffer.from(events.join(""));
    for (let at = 0; at < bytes.length; at += 211)
      await new Promise((resolve) => response.write(bytes.subarray(at, at + 211), resolve));
    if (step.instead === "reset") response.destroy();
    else if (step.instead !== "hang") response.end();
  }

  const server = createServer((request, response) => {
    const url = new URL(request.url, "http://stand-in");
    const [, provider, path] = /^\/(\w+)\/v1\/(.*)/.exec(url.pathname) ?? [];
    if (!FORMATS[provider]) {
      standIn.rejections.push(`a request for ${url.pathname}`);
      return response.writeHead(404).end();
    }
    if (standIn.allowsBrowsers)
      response.setHeader("access-control-allow-origin", "*").setHeader("access-control-expose-headers", "retry-after");
    answer(request, response, FORMATS[provider], path, url.searchParams).catch((error) => {
      standIn.rejections.push(error.stack);
      response.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return standIn;
}
