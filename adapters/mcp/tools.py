"""The MCP tools. Their docstrings and results cost a model tokens, so keep both short.

This needs only the standard library, so that a plugin can load it in an agent's own Python.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from adapters import fan_out
from adapters.client import Client
from adapters.mcp.files import AgentFiles
from bus.base import json_text
from bus.errors import Refused, Unanswered

Json = dict[str, Any]
# No unions: some models' APIs refuse a schema with alternatives.
Card = Annotated[str, "A card such as t12. Default: your own."]
Task = Annotated[str, "To follow up in the same session: its task, such as t12."]
Reply = Annotated[bool, "False for work whose answer you do not need."]
Timeout = Annotated[float, "Seconds to wait. Default: as long as one call can."]
Bots = Annotated[str, "A bot, or several, as a,b,c."]
Schema = Annotated[str, "A JSON Schema, as text, that the answer must fit."]
Base = Annotated[str, "A branch to work from, such as one to review. Default: yours."]
Files = Annotated[Sequence[str], "To attach: paths in your folders, or ids of files."]
Addressee = Annotated[
    Literal["person", "sender"], "sender: whoever sent your message, to clarify what it asks."
]
Until = Annotated[
    Literal["all", "any", "any_cancel_rest"], "With several: wait for all, or the first answer."
]

READING = ("peers", "wait", "inbox", "history", "search", "board", "status", "diff")
WRITING = ("send", "ask", "tell", "reply", "move_card", "note", "question", "review_plan")
NAMES = (*READING, *WRITING, "merge", "propose", "verdict", "fetch_file")
EXCERPT = 300
MAX_LIMIT = 100
DIFF_FILES = 200
DIFF_PIECE = 20_000  # bytes
WAIT_HINT = 'No answer yet. To go on waiting, call wait with id "{}".'
RESUME_HINT = " Or end your turn: you are resumed once, with all the answers that you are owed."
MERGE_HINT = "End your turn: the merges go on, and you are resumed with their outcomes."
END_TURN_HINT = (
    " If the bus started this turn, you may end it instead: you are woken with the answer."
)


class Tools:
    """One method per tool. `patience` caps a wait; `checkpoint` runs during it and may raise.

    `folders` are the agent's own, if they are not just the one that it calls from.
    """

    def __init__(
        self,
        bus: Client,
        patience: float,
        checkpoint: Callable[[], None] = lambda: None,
        folders: Sequence[Path] = (),
    ) -> None:
        self._bus = bus
        self._patience = patience
        self._checkpoint = checkpoint
        self._files = AgentFiles(bus, folders or [*map(Path, filter(None, [bus.actor.folder]))])

    def peers(self) -> Json:
        """List the bots that you can write to, and what each does."""
        return {"peers": self._bus.read("peers")}

    def send(
        self,
        to: Bots,
        body: str,
        subject: str = "",
        task: Task = "",
        reply: Reply = True,
        schema: Schema = "",
        base: Base = "",
        files: Files = (),
    ) -> Json:
        """Send a bot a message, without waiting. You may end your turn: the answer comes to you."""
        fields: Json = self._fields(body, subject, task, schema, base) | {"reply": reply}
        fields |= self._files.attach(files)
        if "," in to:
            return _results(fan_out.send(self._bus, to, **fields), settled=not reply)
        sent = self._bus.send(to=to, **fields)
        return _message_result(sent) if reply else _pick(sent, "id task to_bot")

    def ask(
        self,
        to: Bots,
        body: str,
        subject: str = "",
        task: Task = "",
        timeout: Timeout = 0,
        schema: Schema = "",
        until: Until = "all",
        base: Base = "",
        files: Files = (),
    ) -> Json:
        """Send a bot a message, and wait for its answer. It knows only what the body tells it."""
        fields: Json = self._fields(body, subject, task, schema, base) | self._files.attach(files)
        if "," in to:
            sent = fan_out.send(self._bus, to, "all" if until == "all" else "any", **fields)
            return self._wait_many([one["id"] for one in sent], timeout, until)
        sent = self._bus.send(to=to, awaited=True, **fields)
        return _message_result(self._wait("wait", sent["id"], timeout))

    def tell(
        self, id: Annotated[str, "Its task, such as t12."], text: str, files: Files = ()
    ) -> Json:
        """Correct or add to work that a bot is doing now. Unless `joined`, it is a follow-up."""
        card = self._bus.read("own_card", id=id)
        told = self._bus.write("tell", id=card, text=text, **self._files.attach(files))
        return _pick(told, "id task to_bot") | {"joined": bool(told["joined"])}

    def wait(self, id: str, timeout: Timeout = 0, until: Until = "all") -> Json:
        """Wait for the answer to a message (7), to several (7,8), or to a question or review (d3)."""
        if "," in id:
            ids = self._bus.read("own_messages", ids=fan_out.split(id))
            return self._wait_many(ids, timeout, until)
        if re.fullmatch(r"[dD][0-9]+", id.strip()):
            asked = self._bus.read("decision", id=id)
            self._check_card(asked["task"])  # refuses another project's decision
            return self._wait_for_decision(asked, timeout)
        message = self._bus.read("own_message", id=id)
        return _message_result(self._wait("wait", message["id"], timeout))

    def inbox(self, limit: int = 20) -> Json:
        """List the messages that wait for your reply, the oldest first."""
        found = self._bus.read("inbox", limit=min(limit, MAX_LIMIT))
        return {
            "messages": [_pick(one, "id task from_bot subject body schema files") for one in found]
        }

    def reply(self, id: str, text: str, files: Files = ()) -> Json:
        """Answer a message in your inbox. The one that started your turn needs no reply."""
        message = self._bus.write("reply", id=id, text=text, **self._files.attach(files))
        if message["error"]:
            raise Refused(message["error"])
        return _pick(message, "id task to_bot")

    def fetch_file(self, id: Annotated[str, "Such as file-0a1b2c3d4e5f6a7b."]) -> Json:
        """Get a file of a message or an answer, at a path that you can read."""
        return self._files.fetch(id)

    def history(self, limit: int = 20, id: str = "") -> Json:
        """List excerpts of what you sent and received, the newest first; or with `id`, one whole."""
        if id:
            found = [self._bus.read("own_message", id=id)]
        else:
            listed = self._bus.read("history", limit=min(limit, MAX_LIMIT), excerpts=True)
            found = [*map(_excerpts, listed)]
        fields = "id task from_bot to_bot subject body status response error schema notice"
        fields += " files response_files"
        return {"messages": [_pick(one, fields) for one in found]}

    def search(self, query: str, limit: int = 10) -> Json:
        """Find earlier messages, answers and cards that have all of the words, or a "phrase"."""
        found = self._bus.read("own_search", query=query, limit=min(limit, MAX_LIMIT))
        return {"results": [_pick(one, "task message from_bot to_bot excerpt") for one in found]}

    def board(self, limit: int = 20) -> Json:
        """Show your project's board, with up to `limit` cards of each column."""
        return dict(self._bus.read("own_board", limit=min(limit, MAX_LIMIT)))

    def move_card(self, column: str, note: str = "", id: Card = "") -> Json:
        """Move a card to a column's name, or to todo, doing or review. A person marks it done."""
        card = self._check_card(id)
        return _card_summary(self._bus.write("move", column=column, id=card, note=note or None))

    def note(self, text: str, id: Card = "") -> Json:
        """Put one line on a card, such as what blocks it. An empty one clears it."""
        return _card_summary(self._bus.write("note", text=text, id=self._check_card(id)))

    def question(
        self, text: str, choices: Sequence[str] = (), timeout: Timeout = 0, to: Addressee = "person"
    ) -> Json:
        """Ask a person, and wait for the answer. They may pick a choice, or write their own."""
        asked = self._bus.write("question", text=text, choices=choices, to=to)
        return self._wait_for_decision(asked, timeout)

    def review_plan(self, plan: str, title: str = "", timeout: Timeout = 0) -> Json:
        """Have a person review a plan in Markdown, and wait for their answer.

        It is Approve, Request changes (with feedback), or Cancel, which neither allows nor forbids.
        """
        asked = self._bus.write("review", plan=plan, title=title)
        return self._wait_for_decision(asked, timeout)

    def status(self) -> Json:
        """Say who you are, whether the bus is working, how busy each bot is, and what is stuck."""
        return dict(self._bus.read("own_status"))

    def merge(
        self, ids: Annotated[Sequence[str], "Their tasks, such as t12."], timeout: Timeout = 0
    ) -> Json:
        """Verify your subtasks' work and merge it into your branch. Conflicts go back to their bots."""

        def is_over(found: list[Json]) -> bool:
            self._checkpoint()
            return all(x["ended"] for x in found) or any(x["after_your_turn"] for x in found)

        cards = [self._bus.read("own_card", id=id) for id in ids]
        self._bus.write("merge", ids=cards)
        found = self._bus.wait("await_merges", is_over, self._longest(timeout), ids=cards)
        fields = "task", "state", "summary", "output", "fixes"
        merges = [{name: one[name] for name in fields if one[name]} for one in found]
        return {"merges": merges} | ({} if all(x["ended"] for x in found) else {"next": MERGE_HINT})

    def diff(
        self,
        id: Card = "",
        path: Annotated[str, "One file or folder."] = "",
        offset: Annotated[int, "The last result's next_offset."] = 0,
    ) -> Json:
        """List the files that a task has changed on its branch, and read the patch in pieces."""
        card = self._check_card(id)
        found = self._bus.read(
            "diff", id=card, path=path, offset=offset, limit=DIFF_PIECE, files=not offset
        )
        if found["encoding"] == "base64":
            found["patch"] = b64decode(found["patch"]).decode(errors="backslashreplace")
        found["next_offset"] = found["next"]
        listed = [*map(_file_summary, found["files"][:DIFF_FILES])]
        if unlisted := len(found["files"]) - len(listed):
            listed.append(f"and {unlisted} more")
        found["files"] = listed or None
        return _pick(found, "task branch base head notice files patch next_offset")

    def propose(self, title: str, body: str = "") -> Json:
        """In a develop or validate run: put follow-up work in Backlog, for a person to weigh."""
        return _card_summary(self._bus.write("propose", title=title, body=body))

    def verdict(self, result: Literal["pass", "fail"], findings: str = "") -> Json:
        """In a validate run: say whether the work meets its criteria."""
        card = self._bus.write("verdict", result=result, findings=findings)
        return {"id": card["id"], "verdict": result}

    def _fields(self, body: str, subject: str, task: str, schema: str, base: str) -> Json:
        fields = {"body": body, "subject": subject, "task": self._check_card(task)}
        typed = {"schema": json_text.parse_schema(schema)} if schema else {}
        return fields | typed | ({"base": base} if base else {})

    def _check_card(self, id: str) -> Any:
        return self._bus.read("own_card", id=id) if id else None

    def _wait(self, name: str, id: int, timeout: float) -> Any:
        def ended(found: Json) -> bool:
            self._checkpoint()
            return bool(found["status"] != "pending")

        return self._bus.wait(name, ended, self._longest(timeout), id=id)

    def _wait_many(self, ids: list[int], timeout: float, until: str) -> Json:
        first, cancel_rest = until != "all", until == "any_cancel_rest"
        found = fan_out.wait(
            self._bus,
            ids,
            self._longest(timeout),
            any=first,
            cancel_rest=cancel_rest,
            checkpoint=self._checkpoint,
        )
        return _results(found, settled=first and any(one["status"] == "done" for one in found))

    def _longest(self, timeout: float) -> float:
        return timeout if 0 < timeout < self._patience else self._patience

    def _wait_for_decision(self, asked: Json, timeout: float) -> Json:
        found = self._wait("await_decision", asked["id"], timeout)
        if found["status"] == "cancelled":
            raise Unanswered(f"Decision {found['id']} was withdrawn, as its work has ended.")
        result = {"id": f"d{found['id']}"} | _pick(found, "task status answer feedback")
        return _with_wait_hint(result, END_TURN_HINT if self._bus.actor.run else "")


def _message_result(message: Json) -> Json:
    id, status = message["id"], message["status"]
    if status not in ("pending", "done"):
        raise Unanswered(f"Message {id} to {message['to_bot']}: {status}. {message['error']}")
    hint = RESUME_HINT if message["resumes_sender"] else ""
    return _with_wait_hint(
        _pick(message, "id task to_bot status response response_files notice changes"), hint
    )


def _results(messages: list[Json], *, settled: bool) -> Json:
    """Report on several messages. Unless `settled`, say how to wait for those that are pending."""
    result = {
        "messages": [
            _pick(one, "id task to_bot status response response_files error notice changes")
            for one in messages
        ]
    }
    if settled or not (pending := [one for one in messages if one["status"] == "pending"]):
        return result
    ids = ",".join(str(one["id"]) for one in pending)
    return result | {
        "next": WAIT_HINT.format(ids) + (RESUME_HINT if pending[0]["resumes_sender"] else "")
    }


def _with_wait_hint(result: Json, extra: str = "") -> Json:
    hint = WAIT_HINT.format(result["id"]) + extra
    return result | {"next": hint} if result["status"] == "pending" else result


def _card_summary(card: Json) -> Json:
    return _pick(card, "id title column note notice")


def _file_summary(file: Json) -> str:
    name = f"{file['old_path']} -> {file['path']}" if file["status"] == "renamed" else file["path"]
    counts = "binary" if file["binary"] else f"+{file['added']} -{file['removed']}"
    return f"{file['status']} {name} {counts}"


def _excerpts(message: Json) -> Json:
    long = (name for name in ("body", "response", "error") if len(message[name] or "") > EXCERPT)
    return message | {name: f"{message[name][:EXCERPT]} […]" for name in long}


def _pick(record: Json, fields: str) -> Json:
    found = {name: record[name] for name in fields.split() if record[name] is not None}
    return {name: value for name, value in found.items() if value or not name.endswith("files")}
