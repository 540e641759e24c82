"""`bus chat`, with the real Claude Code on a terminal."""

import json
import os
import pty
import threading
from contextlib import suppress

from bus.board import listing, questions
from bus.queue import waiting
from bus.work import control, messages
from tests.fakes import agents
from tests.fakes.model import HANG, calls, in_turn
from tests.fakes.model_apis import Call
from tests.rig import PATIENCE, eventually


class Terminal:
    def __init__(self):
        self._ours, self.theirs = pty.openpty()
        self.screen = b""
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *_):
        os.close(self.theirs)
        print(self.screen[-3000:].decode(errors="replace"))

    def shows(self, sign):
        """A program redraws only the cells that change, so look for one unusual character."""
        eventually(lambda: sign.encode() in self.screen)

    def say(self, text):
        os.write(self._ours, f"{text}§".encode())
        self.shows("§")
        os.write(self._ours, b"\r")

    def _read(self):
        with os.fdopen(self._ours, "rb", buffering=0) as output, suppress(OSError):
            while piece := output.read(4096):
                self.screen += piece


def test_a_person_takes_over_a_session_and_hands_it_back(hire, rig, model):
    project = hire("claude")
    model.script = calls("note", {"text": "Walrus"}, lambda _: HANG)
    first = rig.person(messages.send, "coder", "Remember the walrus ¶")
    model.wait_for(lambda request: request.results)
    assert "A worker is running" in rig.run("chat", first.task, status=1).stderr
    rig.person(control.cancel, first.id)
    rig.until(lambda: rig.show(first.task).runs[0].outcome)

    onboarded = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["stand-in"]},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    agents.write(rig.folder / "user/.claude.json", json.dumps(onboarded))
    rig.run("install", "claude")
    model.script = in_turn(
        Call("note", {"text": "Chatting"}),
        Call("send", {"to": "alice", "body": "Hello"}),
        Call("question", {"text": "Colour?"}),
        "Chatted Ω",
    )
    with Terminal() as terminal:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
        chat = rig.start("chat", first.task, env={"TERM": "xterm"}, **streams)
        terminal.shows("¶")
        follow_up = rig.person(messages.send, "coder", "Go on", task=first.task)
        assert rig.show(first.task).waits_for == "chat"

        terminal.say("Seahorse")
        (asked,) = rig.until(lambda: rig.person(questions.decisions))
        assert (asked.task, asked.asker) == (first.task, "coder")
        rig.person(questions.decide, asked.id, "Teal")
        model.wait_for(lambda request: "Teal" in str(request.results))
        terminal.shows("Ω")
        card = rig.show(first.task)
        assert (card.note, card.waits_for, len(card.runs)) == ("Chatting", "chat", 1)
        assert [one.from_bot for one in rig.agent("alice")(messages.inbox)] == ["coder"]

        model.script = "Going on"
        chat.terminate()
        chat.wait(PATIENCE)
    assert rig.person.block(waiting.wait, follow_up.id, PATIENCE).response == "Going on"
    assert "Seahorse" in model.requests[-1].text
    # The installed hooks ran in the chat and in the worker, and made neither a card of its own.
    columns = rig.person(listing.board).columns
    assert [card.id for column in columns for card in column.tasks] == [first.task]
