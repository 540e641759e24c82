"""Asking an agent on the A2A SDK's stock server, as a bot and with the SDK's bare client."""

import asyncio
import statistics
import sys
import time
import uuid
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import PATIENCE, ROOT, background, calling, check, medians, run_in, timed
from benchmarks.results import Result

# Each case's bytes of text, bytes in a file, and asks.
CASES = {"a line": (40, 0, 100), "1 MB of text": (10**6, 0, 10), "a 20 MB file": (40, 2 * 10**7, 3)}


def measure():
    for name, case in CASES.items():
        mine, bare = medians(
            lambda case=case: run_in(sys.executable, ours, *case),
            lambda case=case: run_in(sys.executable, theirs, *case),
            rounds=3,
        )
        yield Result(f"Ask an A2A agent to echo {name}", "ms", mine, "the SDK's client", bare)


def serve(folder):
    from tests.fakes.a2a_agent import Agent

    with Agent() as agent:
        Path(folder, "url").write_text(agent.url)
        print("ready", flush=True)
        time.sleep(PATIENCE)


def agent():
    return background(calling(serve, str(Path.cwd())), ready="ready", cwd=ROOT)


def ours(text_bytes, file_bytes, count):
    text, file = "x" * text_bytes, Path("data.bin")
    file.write_bytes(bytes(file_bytes))

    def ask():
        sent = bus.send("far", text, files=[file] if file_bytes else [])
        answer = bus.wait(sent.id, timeout=PATIENCE)
        size = sum(len(one.read()) for one in answer.response_files)
        check((answer.response, size) == (text, file_bytes), f"wrong answer: {answer.error}")

    with agent():
        bot = f'[bots.far]\na2a = "{Path("url").read_text()}"\n'
        home = on_crossbus.make_home(Path.cwd(), bot)
        with on_crossbus.serving(home), on_crossbus.connect(home, "alice") as bus:
            ask()
            return statistics.median(timed(ask)[0] for _ in range(count)) * 1000


def theirs(text_bytes, file_bytes, count):
    from a2a.client import create_client
    from a2a.types import Message, Part, Role, SendMessageRequest

    parts = [Part(text="x" * text_bytes), *([Part(raw=bytes(file_bytes))] if file_bytes else [])]

    async def ask(client):
        started, answer = time.perf_counter(), []
        message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=parts)
        request = SendMessageRequest(message=message, configuration={"history_length": 0})
        async for event in client.send_message(request):
            answer += event.artifact_update.artifact.parts
        check(answer == parts, "wrong answer")
        return time.perf_counter() - started

    async def ask_all():
        async with await create_client(Path("url").read_text()) as client:
            await ask(client)
            return statistics.median([await ask(client) for _ in range(count)]) * 1000

    with agent():
        return asyncio.run(ask_all())
