"""A tiny MCP server on stdio. It imports no SDK, so that it starts at once."""

import json
import os
import sys
import time

TOOL = {
    "name": "whoami",
    "description": "Says whose run this is",
    "inputSchema": {"type": "object", "properties": {"after": {"type": "number"}}},
}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "bus", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [TOOL]}
    if method == "tools/call":
        time.sleep(params.get("arguments", {}).get("after", 0))
        identity = sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith("BUS_"))
        return {"content": [{"type": "text", "text": " ".join(identity)}]}
    return None


if __name__ == "__main__":
    time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)  # plays a slow start
    for call in map(json.loads, sys.stdin):
        if "id" in call:
            result = answer(call["method"], call.get("params", {}))
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            reply = {"result": result} if result else unknown
            print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **reply}), flush=True)
