"""Keep a person company while a command waits: show progress, and put decisions to them."""

import os
import select
import sys
import termios
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from adapters.cli import console
from adapters.cli.console import Json
from adapters.client import Client
from bus.base.permissions import Answer
from bus.base.text import one_line, printable
from bus.errors import BusError, Forbidden

FIRST_LOOK = 0.4  # seconds, so that a quick answer shows nothing
LOOK_EVERY = 1.0
KEY_POLL = 0.1
MOST_LINES = 10  # of progress


@contextmanager
def attend(bus: Client, ids: Sequence[str], label: str) -> Iterator[None]:
    """For as long as the block lasts, follow messages or tasks and whatever they have delegated."""
    attendant = _Attendant(bus, ids, label)
    (thread := threading.Thread(target=attendant.run, daemon=True)).start()
    try:
        yield
    finally:
        attendant.finished.set()
        thread.join()


class _Attendant:
    def __init__(self, bus: Client, ids: Sequence[str], label: str) -> None:
        self.finished = threading.Event()
        self._bus, self._ids, self._label = bus, ids, label
        self._pending = ids
        self._person = console.client() if bus.actor.is_agent else bus  # in spite of --from
        self._may_decide = not self._person.actor.is_agent
        self._shown: set[int] = set()

    def run(self) -> None:
        if self.finished.wait(FIRST_LOOK):
            return
        while asked := self._await_decision():
            from adapters.cli import questions  # which imports click

            self._shown.add(id := asked["id"])
            console.say(questions.describe(asked))
            if asked["kind"] in ("question", "permission") and _can_prompt():
                self._prompt(asked)
            else:
                console.say(f"Waiting for a person: `bus decide {id} ANSWER`, or on the board.")

    def _await_decision(self) -> Json:
        """Return the next decision to show, with a spinner meanwhile, or None when finished."""
        with ExitStack() as stack:
            spinner = None
            while not self.finished.is_set():
                with suppress(BusError):
                    if new := [one for one in self._open() if one["id"] not in self._shown]:
                        return new[0]
                if spinner or sys.stderr.isatty():  # a spinner replaces sys.stderr
                    from rich.console import Console
                    from rich.text import Text

                    spinner = spinner or stack.enter_context(Console(stderr=True).status(""))
                    spinner.update(Text(printable(self._progress())))
                self.finished.wait(LOOK_EVERY)
        return None

    def _open(self) -> Json:
        try:
            return self._person.read("decisions", under=self._ids) if self._may_decide else []
        except Forbidden:  # BUS_TOKEN is a bot's
            self._may_decide = False
            return []

    def _progress(self) -> str:
        with suppress(BusError):
            if (
                len(self._ids) == 1
                and (card := self._bus.read("show", id=self._ids[0]))["messages"]
            ):
                return f"{self._label} on {console.progress_line(card)}"
            self._pending = self._bus.read("still_awaited", ids=self._pending, timeout=0)
            self._ids = max(self._ids, self._pending, key=len)  # one card may stand for several
            shown = self._ids if len(self._ids) <= MOST_LINES else self._pending[:MOST_LINES]
            lines = [_describe(self._bus.read("show", id=id)) for id in shown]
            heading = f"{self._label} for {len(self._pending):,} of {len(self._ids):,}"
            return "\n".join([heading, *lines])
        return self._label

    def _prompt(self, asked: Json) -> None:
        choices, is_permission = asked["choices"], asked["kind"] == "permission"
        hint = f"{', '.join(choices)}, or deny and why" if is_permission else "Your answer"
        while (line := self._read_line(f"{hint}: ", asked["id"])) is not None:
            answer, feedback = line, ""
            if is_permission and line.casefold().startswith(Answer.DENY):
                answer, feedback = Answer.DENY, line[len(Answer.DENY) :].lstrip(" :,.")
            try:
                if line:
                    self._person.write("decide", id=asked["id"], answer=answer, feedback=feedback)
                    return
            except BusError as error:
                console.say(str(error))

    def _read_line(self, prompt: str, id: int) -> str | None:
        """Read an answer. Return None at Ctrl-D, or once the decision has ended some other way."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before was not for this
        print(prompt, end="", file=sys.stderr, flush=True)
        ending = ""
        while not ending:
            for _ in range(round(LOOK_EVERY / KEY_POLL)):
                if not self.finished.is_set() and select.select([sys.stdin], [], [], KEY_POLL)[0]:
                    if typed := os.read(sys.stdin.fileno(), 65536):
                        return typed.decode(errors="replace").strip()
                    console.say(f"\nIt stays open: `bus decide {id} ANSWER`, or on the board.")
                    return None
            with suppress(BusError):
                if console.has_ended(now := self._person.read("decision", id=id)):
                    ending = f"{now['decided_by']}: {now['answer'] or '(withdrawn)'}"
            if self.finished.is_set():
                break
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # or half an answer would reach the shell
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        if ending:
            console.say(ending)
        return None


def _describe(card: Json) -> str:
    step = f": {one_line(card['step'], 50)}" if card["step"] else ""
    return f"  {card['assignee']} on {console.progress_line(card)}{step}"


def _can_prompt() -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # reading stops a background job
    except OSError:  # it is not this process's controlling terminal, so there is no background
        return True
