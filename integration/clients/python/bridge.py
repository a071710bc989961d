"""Lets the JavaScript tests drive the official Python SDK: `bridge.py MODE ENDPOINT_JSON`.

MODE is "v1" for the 1.x SDK, else a mode of the 2.x client. The first line printed describes the connection. After it,
each line read is `[method, *arguments]`, and is answered by a line with its `result` or `error`.
"""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from importlib import import_module

import mcp
from mcp.client.streamable_http import streamable_http_client


def send(**message):
    print(json.dumps(message), flush=True)


async def make_transport(stack, endpoint, http_library):
    if "url" not in endpoint:
        return mcp.stdio_client(mcp.StdioServerParameters(**endpoint), errlog=subprocess.DEVNULL)
    # trust_env would send loopback requests to a proxy named in the environment.
    http = import_module(http_library).AsyncClient(headers=endpoint.get("headers"), timeout=60, trust_env=False)
    return streamable_http_client(endpoint["url"], http_client=await stack.enter_async_context(http))


async def connect(stack, mode, endpoint):
    """Returns the client, the negotiated version and the server's instructions."""
    if mode == "v1":
        read, write, *_ = await stack.enter_async_context(await make_transport(stack, endpoint, "httpx"))
        session = await stack.enter_async_context(mcp.ClientSession(read, write))
        greeting = await session.initialize()
        return session, greeting.protocolVersion, greeting.instructions
    client = await stack.enter_async_context(mcp.Client(await make_transport(stack, endpoint, "httpx2"), mode=mode))
    return client, client.protocol_version, client.instructions


async def main(mode, endpoint):
    async with AsyncExitStack() as stack:
        client, version, instructions = await connect(stack, mode, endpoint)
        send(result={"version": version, "instructions": instructions})
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            try:
                result = await asyncio.wait_for(getattr(client, method)(*arguments), timeout=60)
            except Exception as error:  # noqa: BLE001 - the test decides which errors are expected
                send(error={"message": repr(error), "code": getattr(getattr(error, "error", None), "code", None)})
            else:
                send(result=result.model_dump(mode="json", by_alias=True, exclude_unset=True))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
