// Calls one tool with the official SDK. It is a process of its own, since Node reads NODE_EXTRA_CA_CERTS at its start.
import { sdks } from "../../clients/lib/sdks.js";

const client = await sdks["TypeScript v1"].connect(JSON.parse(process.argv[2]));
console.log(JSON.stringify(await client.callTool("memory_info", {})));
await client.close();
