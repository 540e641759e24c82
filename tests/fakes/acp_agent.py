"""A tiny ACP agent that cannot resume a session, has no tokens to report, and echoes its prompt."""

import json
import sys


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if __name__ == "__main__":
    print("Starting up")
    for call in map(json.loads, sys.stdin):
        if call["method"] == "initialize":
            say(id=call["id"], result={"protocolVersion": 1})
        elif call["method"] == "session/new":
            say(id=call["id"], result={"sessionId": "only"})
        else:
            (content,) = call["params"]["prompt"]
            content["text"] += f" {sys.argv[1:]}"
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            say(method="session/update", params={"sessionId": "only", "update": update})
            say(id=call["id"], result={"stopReason": "end_turn"})
