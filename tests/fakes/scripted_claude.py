"""A quick stand-in for Claude Code's stream-json. It answers with its pid and the prompt's size.

A last line of `run COMMAND` runs that first, and adds the output to the answer. With a line
`babble`, it uses a token and answers with something that is no text.
"""

import json
import os
import subprocess
import sys


def install(folder, script=__file__):
    """Put it in a folder as `claude`, and return a PATH that finds it."""
    program = folder / "programs/claude"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -S {script} "$@"\n')
    program.chmod(0o700)
    return f"{program.parent}{os.pathsep}{os.environ['PATH']}"


def say(**message):
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    resumed = [word.partition("=")[2] for word in sys.argv if word.startswith("--resume=")]
    for message in map(json.loads, sys.stdin):
        say(type="system", subtype="init", session_id=resumed[0] if resumed else f"s{os.getpid()}")
        prompt = message["message"]["content"]
        if "babble" in prompt.splitlines():
            say(type="result", is_error=False, result={"no": "text"}, usage={"output_tokens": 1})
            continue
        _, wanted, command = prompt.rpartition("\nrun ")
        done = wanted and subprocess.run(
            command.partition("\n")[0], shell=True, input="", capture_output=True, text=True
        )
        output = done.stdout + done.stderr if done else ""
        say(type="result", is_error=False, result=f"{os.getpid()} {len(prompt)} {output}".strip())
