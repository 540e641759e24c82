"""The rows. Each takes a scene, checks that its work was done, and gives the seconds that it took."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import chdir
from typing import NamedTuple

import anyio

from benchmarks.doors.scene import Scene
from benchmarks.harness import PATIENCE, bodies, check, timed, wait_until
from bus.board import cards, listing
from bus.core import deliveries
from bus.work import messages
from dispatcher.courier import Courier
from tests.adapters.markdown.sample import sample
from tests.fakes.telegram import ANN

SETTLE = 0.6  # seconds, by which the daemon has dealt with the last change to a folder
FIRST = "Greet guest 0001"  # begins the title in TASK-001.md


class Row(NamedTuple):
    interface: str
    work: str
    measure: Callable[[Scene], float]
    once: bool = False  # it is itself a long run of calls


def showing(call, *expected):
    """A call whose result must mention these."""

    def measure(scene):
        seconds, result = timed(call, scene)
        check(all(text in str(result) for text in expected), f"It gave {str(result)[:500]}")
        return seconds

    return measure


def echoing(ask):
    def measure(scene):
        seconds, answer = timed(ask, scene)
        check(answer.rstrip("\n") == scene.text.rstrip("\n"), "The answer is not the message.")
        return seconds

    return measure


def telling(turn):
    """The start of an agent's turn, which must bring it a new message."""

    def measure(scene):
        news = f"news {uuid.uuid4().hex[:8]}"
        sent = scene.python.send("bob", news)
        seconds, said = timed(turn, scene)
        check(news in str(said), f"The turn did not bring the news: {said}")
        scene.person(messages.reply, sent.id, "seen")
        return seconds

    return measure


def claude_turn(scene):
    prompt = {
        "hook_event_name": "UserPromptSubmit",
        "session_id": "8a5f0c1e-7b1d-4c59-9a57-3f6f1d2b9c10",
        "transcript_path": str(scene.folder / "transcript.jsonl"),
        "cwd": str(scene.folder),
        "prompt": "What is new?",
    }
    return scene.command(
        "hook",
        "claude",
        stdin=json.dumps(prompt),
        BUS_BOT="bob",
        CROSSBUS_HOOK_SECONDS=str(PATIENCE),
    )


def hermes_turn(scene):
    turn = {"session_id": "s1", "turn_id": uuid.uuid4().hex, "user_message": "What is new?"}
    with chdir(scene.folder):
        return scene.hermes.hooks["pre_llm_call"](**turn, platform="cli")


def waiters(scene):
    """From the first answer until each waiter has its own. They are answered one by one."""
    texts = bodies(scene.size.waiters)
    sent = scene.python.send_many([{"to": "bob", "body": text} for text in texts])
    waiting = [scene.request("/api/v1/wait", {"id": one.id, "timeout": PATIENCE}) for one in sent]
    time.sleep(0.5)  # for the daemon to take them up
    started = time.perf_counter()
    for message, answer in zip(sent, waiting, strict=True):
        scene.person(messages.reply, message.id, message.body)
        check(json.loads(answer())["response"] == message.body, "A waiter got a wrong answer.")
    return (time.perf_counter() - started) / len(sent)


def owed(scene):
    """The first deliveries of a backlog in one lane, to a receiver that takes no time."""
    channel, arrived = uuid.uuid4().hex, []
    ids = scene.person(
        lambda tx: [
            deliveries.enqueue(tx, channel=channel, lane="one", kind="answer")
            for _ in range(scene.size.deliveries)
        ]
    )[:100]

    async def carry():
        async def receive(delivery):
            arrived.append(delivery.id)
            if delivery.id == ids[-1]:
                enough.cancel()

        with anyio.CancelScope() as enough:
            await Courier(scene.store, channel, receive).run()

    seconds, _ = timed(anyio.run, carry)
    check(arrived == ids, "Deliveries were lost, doubled or out of order.")
    return seconds / len(ids)


def telegram_answer(scene):
    chat, before = scene.telegram, len(scene.telegram.sent)
    time.sleep(chat.chat_gap)  # Telegram takes one message a second in a chat
    started = time.perf_counter()
    chat.say(("word " * 800)[: scene.size.bytes].strip(), to="chatty", user=ANN)
    wait_until(lambda: chat.sent[before:], every=0.001)
    seconds = time.perf_counter() - started
    check(chat.sent[-1].text.strip().isdigit(), f"The bot said {chat.sent[-1].text!r}.")
    return seconds


def new_files(scene):
    def count():
        return sum(one.count for one in scene.person(listing.board, "app", limit=0).columns)

    started = time.perf_counter()
    for number in range(1, scene.size.files + 1):
        text = sample(number=number).replace("Greeter: say hello", f"Greet guest {number:04}")
        (scene.tasks / f"TASK-{number:03}.md").write_text(text)
    wait_until(lambda: count() == scene.size.files, every=0.02)
    return time.perf_counter() - started


def saved_file(scene):
    card, title = _first_staged(scene), f"{FIRST} {uuid.uuid4().hex}"
    time.sleep(SETTLE)
    head, _, rest = (file := scene.tasks / "TASK-001.md").read_text().partition("title: ")
    started = time.perf_counter()
    file.write_text(f"{head}title: {title}\n" + rest.partition("\n")[2])
    wait_until(lambda: scene.person(cards.show, card).title == title)
    return time.perf_counter() - started


def renamed_card(scene):
    card, title = _first_staged(scene), f"{FIRST} {uuid.uuid4().hex}"
    time.sleep(SETTLE)
    started = time.perf_counter()
    scene.person(cards.rename, title, card)
    wait_until(lambda: title in (scene.tasks / "TASK-001.md").read_text(), every=0.001)
    return time.perf_counter() - started


def _first_staged(scene):
    if not (scene.tasks / "TASK-001.md").exists():
        new_files(scene)
    return scene.person(listing.board, "app", FIRST).columns[0].tasks[0].id


def file_by_python(scene):
    asked = scene.python.send("mirror", "Back", files=[("text", scene.text.encode())])
    return scene.python.wait(asked.id, timeout=PATIENCE).response_files[0].read().decode()


def file_by_command(scene):
    (scene.folder / "text").write_text(scene.text)
    scene.command("ask", "mirror", "Back", "--file", "text", "--save", "back", "--overwrite")
    return (scene.folder / "back/text").read_text()


def fan_out(scene):
    said = scene.command("ask", ",".join(["echo"] * scene.size.asked), "Hello all")
    check(said.count("Hello all") == scene.size.asked, "Answers are missing.")


CARDS, BOTS, BYTES = "10 / 5,000 cards", "8 / 50 bots", "20 bytes / 5 MB"
TALK, FAMILY, FILES = "2 / 500 follow-ups", "2 / 2,000 children", "10 / 2,000 files"
BOARD, STATUS, ASK = f"Board, {CARDS}", f"Status, {BOTS}", f"Ask `cat`, {BYTES}"
HISTORY = f"List 20 messages of {BYTES}"
FIND, FILE = f"Search messages, {TALK}", f"A file there and back, {BYTES}"
ITEM = "Please look at item"


def tool_rows(interface, call):
    return [
        Row(interface, BOARD, showing(lambda s: call(s, "board"), ITEM)),
        Row(interface, STATUS, showing(lambda s: call(s, "status"), "healthy")),
        Row(interface, ASK, echoing(lambda s: call(s, "ask", to="echo", body=s.text)["response"])),
    ]


def http_ask(scene):
    return scene.http("wait", id=scene.http("send", to="echo", body=scene.text)["id"])["response"]


def a2a_ask(scene):
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": scene.text}]}
    sent = scene.a2a("echo", "SendMessage", message=message, configuration={"historyLength": 0})
    return sent["task"]["artifacts"][0]["parts"][0]["text"]


def page(query):
    return lambda scene: scene.request("/" + query.format(s=scene))()


ALL = [
    Row("HTTP", BOARD, showing(lambda s: s.http("board"), ITEM)),
    Row(
        "HTTP",
        f"Search, {CARDS}",
        showing(lambda s: s.http("board", search='"item 7 and"'), "item 7 and"),
    ),
    Row("HTTP", STATUS, showing(lambda s: s.http("status"), "bot0")),
    Row(
        "HTTP",
        f"Note on a card, {TALK}",
        showing(lambda s: s.http("note", id=s.talk, text="Hm"), "Hm"),
    ),
    Row(
        "HTTP",
        f"Move a card, {FAMILY}",
        showing(lambda s: s.http("move", id=s.family, column="doing"), "child-1"),
    ),
    Row("HTTP", "Answer one of 2 / 200 waiters", waiters, once=True),
    Row("Web", BOARD, showing(page(""), "A long talk")),
    Row("Web", f"Open a card, {TALK}", showing(page("?card={s.talk}"), "LOOK AT")),
    Row("CLI", BOARD, showing(lambda s: s.command("board"), ITEM)),
    Row("CLI", STATUS, showing(lambda s: s.command("status"), "bot0")),
    Row("CLI", f"Show a card, {TALK}", showing(lambda s: s.command("show", s.talk), "LOOK AT")),
    Row("CLI", FIND, showing(lambda s: s.command("search", "round"), "Round")),
    Row("CLI", f"Trace, {TALK}", showing(lambda s: s.command("trace", s.talk), "bob")),
    Row("MCP, stdio", FIND, showing(lambda s: s.mcp_stdio("search", query="round"), "Round")),
    Row("Hook", f"Start a turn, {CARDS}", telling(claude_turn)),
    Row("Hermes", f"Start a turn, {CARDS}", telling(hermes_turn)),
    Row("Telegram", "Ask `wc`, 20 / 4,000 bytes", telegram_answer),
    # After Telegram, whose chat the questions keep busy.
    Row("Web", "What needs you, 2 / 50 questions", showing(page("{s.needs_page}"), "Ship part")),
    Row("CLI", "Ask 2 / 50 bots at once", showing(fan_out)),
    Row("CLI", FILE, echoing(file_by_command)),
    Row("Python", FILE, echoing(file_by_python)),
    Row("Python", ASK, echoing(lambda s: s.python.ask("echo", s.text, timeout=PATIENCE))),
    Row("HTTP", ASK, echoing(http_ask)),
    Row("A2A", ASK, echoing(a2a_ask)),
    Row("CLI", ASK, echoing(lambda s: s.command("ask", "echo", stdin=s.text))),
    *tool_rows("MCP, stdio", Scene.mcp_stdio),
    *tool_rows("MCP, HTTP", Scene.mcp_http),
    *tool_rows("Hermes", Scene.hermes_tool),
    Row("MCP, stdio", HISTORY, showing(lambda s: s.mcp_stdio("history"), "echo")),
    Row("CLI", HISTORY, showing(lambda s: s.command("history"), "echo")),
    Row("Web", f"Board with messages of {BYTES}", showing(page(""), "echo")),
    Row(
        "A2A",
        "List 10 of 10 / 5,000 tasks",
        showing(lambda s: s.a2a(s.a2a_tasks, "ListTasks", pageSize=10), ITEM),
    ),
    Row("Task files", f"Take in {FILES}", new_files, once=True),
    Row("Task files", f"A save reaches its card, {FILES}", saved_file),
    Row("Task files", f"A card's change reaches its file, {FILES}", renamed_card),
    Row("Deliveries", "Carry one of 10 / 10,000 owed", owed, once=True),
]
