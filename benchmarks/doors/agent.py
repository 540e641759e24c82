"""A stand-in for Claude Code that takes no time. The prompt says `calls N`, and then how to end.

With `ask`, it needs permission for one more call. With `hold`, it waits to be told something.
"""

import json
import re
import sys


def say(**message):
    print(json.dumps(message), flush=True)


def call_tool(id, command, *, ask):
    tool = {"name": "Bash", "input": {"command": command}}
    say(type="assistant", message={"content": [{"type": "tool_use", **tool}]})
    if ask:
        request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": tool["input"]}
        say(type="control_request", request_id=id, request=request)
        assert json.loads(input())["response"]["response"]["behavior"] == "allow"
    say(type="user", message={"content": [{"type": "tool_result", "content": "passed\n" * 40}]})


for line in sys.stdin:
    say(type="system", subtype="init", session_id="only")
    prompt = json.loads(line)["message"]["content"]
    count, ending = re.search(r"^calls (\d+) (\w+)$", prompt, re.MULTILINE).groups()
    for number in range(int(count)):
        call_tool(str(number), f"pytest part{number}", ask=ending == "allowed")
    if ending == "ask":
        call_tool("last", "make deploy", ask=True)
    if ending == "hold":
        call_tool("last", "echo holding", ask=False)
        say(type="command_lifecycle", state="started", command_uuid=json.loads(input())["uuid"])
    say(type="result", is_error=False, result="Finished", usage={"output_tokens": 9})
