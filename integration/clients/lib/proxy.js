// A loopback proxy in front of the daemon.
import { once } from "node:events";
import { createServer, request } from "node:http";
import { text } from "node:stream/consumers";

/**
 * Adds the endpoint's headers to each request and returns the proxy's URL. All other headers pass unchanged, Host and
 * Origin included, so that the daemon's own checks are what is judged. `rewrite` may alter a reply's body.
 */
export async function startProxy(t, { url, headers }, rewrite = (body) => body) {
  const server = createServer((incoming, outgoing) => {
    const options = { method: incoming.method, headers: [...incoming.rawHeaders, ...Object.entries(headers).flat()] };
    const upstream = request(url, options, async (reply) => {
      const body = rewrite(await text(reply));
      const { "transfer-encoding": _, ...kept } = reply.headers;
      outgoing.writeHead(reply.statusCode, { ...kept, "content-length": Buffer.byteLength(body) }).end(body);
    });
    upstream.on("error", (error) => outgoing.destroy(error));
    incoming.pipe(upstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/mcp`;
}
