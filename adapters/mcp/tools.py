"""The tools. A model reads their docstrings, and pays for every word of them and of the results."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field

from bus.errors import Unanswered

Json = dict[str, Any]
# Plain types only: some models' APIs refuse a schema with alternatives.
Id = Annotated[str, Field(coerce_numbers_to_str=True)]
Card = Annotated[Id, Field(description="A card such as t12. Default: your own.")]
Task = Annotated[Id, Field(description="To follow up in the same session: its task, such as t12.")]
Timeout = Annotated[
    float, Field(ge=0, description="Seconds to wait. Default: as long as one call can.")
]
Limit = Annotated[int, Field(ge=1, le=100)]

READING = ("peers", "wait", "inbox", "history", "board", "status")
WRITING = ("send", "ask", "reply", "move_card", "note", "question", "review_plan")
NAMES = (*READING, *WRITING, "propose", "verdict")
EXCERPT = 300


class Line(Protocol):
    """How the tools reach operations, by name and as whoever is calling."""

    async def read(self, name: str, /, **args: Any) -> Any: ...
    async def write(self, name: str, /, **args: Any) -> Any: ...
    async def wait(self, name: str, id: int, timeout: float) -> Any: ...


class Tools:
    def __init__(self, line: Line, patience: float) -> None:
        self._line = line
        self._patience = patience

    async def peers(self) -> Json:
        """List the bots that you can write to, and what each does."""
        return {"peers": await self._line.read("peers")}

    async def send(self, to: str, body: str, subject: str = "", task: Task = "") -> Json:
        """Send a bot a message, without waiting. `wait` fetches the answer later."""
        return _outcome(await self._post(to, body, subject, task, awaited=False))

    async def ask(
        self, to: str, body: str, subject: str = "", task: Task = "", timeout: Timeout = 0
    ) -> Json:
        """Send a bot a message, and wait for its answer. It knows only what the body tells it."""
        sent = await self._post(to, body, subject, task, awaited=True)
        return _outcome(await self._wait("wait", sent["id"], timeout))

    async def wait(self, id: Id, timeout: Timeout = 0) -> Json:
        """Wait for the answer to a message (such as 7), or to a question or review (such as d3)."""
        if re.fullmatch(r"[dD][0-9]+", id.strip()):
            return await self._decided(await self._line.read("decision", id=id), timeout)
        message = await self._line.read("own_message", id=id)
        return _outcome(await self._wait("wait", message["id"], timeout))

    async def inbox(self, limit: Limit = 20) -> Json:
        """List the messages that wait for your reply, the oldest first."""
        found = await self._line.read("inbox", limit=limit)
        return {"messages": [_only(one, "id task from_bot subject body") for one in found]}

    async def reply(self, id: Id, text: str) -> Json:
        """Answer a message in your inbox. The one that started your turn needs no reply."""
        return _only(await self._line.write("reply", id=id, text=text), "id task to_bot")

    async def history(self, limit: Limit = 20, id: Id = "") -> Json:
        """List excerpts of what you sent and received, the newest first; or with `id`, one whole."""
        if id:
            found = [await self._line.read("own_message", id=id)]
        else:
            found = [*map(_excerpts, await self._line.read("history", limit=limit))]
        fields = "id task from_bot to_bot subject body status response error"
        return {"messages": [_only(one, fields) for one in found]}

    async def board(self, limit: Limit = 20) -> Json:
        """Show your project's board, with up to `limit` cards of each column."""
        return dict(await self._line.read("own_board", limit=limit))

    async def move_card(self, column: str, note: str = "", id: Card = "") -> Json:
        """Move a card to a column's name, or to todo, doing or review. A person marks it done."""
        card = await self._card(id)
        return _face(await self._line.write("move", column=column, id=card, note=note or None))

    async def note(self, text: str, id: Card = "") -> Json:
        """Put one line on a card, such as what blocks it. An empty one clears it."""
        return _face(await self._line.write("note", text=text, id=await self._card(id)))

    async def question(self, text: str, choices: Sequence[str] = (), timeout: Timeout = 0) -> Json:
        """Ask a person, and wait for the answer. They may pick a choice, or write their own."""
        asked = await self._line.write("question", text=text, choices=choices)
        return await self._decided(asked, timeout)

    async def review_plan(self, plan: str, title: str = "", timeout: Timeout = 0) -> Json:
        """Have a person review a plan in Markdown, and wait for their answer.

        It is Approve, Request changes (with feedback), or Cancel, which neither allows nor forbids.
        """
        asked = await self._line.write("review", plan=plan, title=title)
        return await self._decided(asked, timeout)

    async def status(self) -> Json:
        """Say who you are, whether the bus is working, how busy each bot is, and what is stuck."""
        return dict(await self._line.read("own_status"))

    async def propose(self, title: str, body: str = "") -> Json:
        """In a develop or validate run: put follow-up work in Backlog, for a person to weigh."""
        return _face(await self._line.write("propose", title=title, body=body))

    async def verdict(self, result: Literal["pass", "fail"], findings: str = "") -> Json:
        """In a validate run: say whether the work meets its criteria."""
        card = await self._line.write("verdict", result=result, findings=findings)
        return {"id": card["id"], "verdict": result}

    async def _post(self, to: str, body: str, subject: str, task: str, *, awaited: bool) -> Any:
        card = await self._card(task)
        return await self._line.write(
            "send", to=to, body=body, subject=subject, task=card, awaited=awaited
        )

    async def _card(self, id: str) -> Any:
        return await self._line.read("own_card", id=id) if id else None

    async def _wait(self, name: str, id: int, timeout: float) -> Any:
        return await self._line.wait(name, id, min(timeout or self._patience, self._patience))

    async def _decided(self, asked: Json, timeout: float) -> Json:
        found = await self._wait("await_decision", asked["id"], timeout)
        if found["status"] == "cancelled":
            raise Unanswered(f"Decision {found['id']} was withdrawn, as its work has ended.")
        return _going_on({"id": f"d{found['id']}"} | _only(found, "task status answer feedback"))


def _outcome(message: Json) -> Json:
    id, status = message["id"], message["status"]
    if status not in ("pending", "done"):
        raise Unanswered(f"Message {id} to {message['to_bot']}: {status}. {message['error']}")
    return _going_on(_only(message, "id task to_bot status response"))


def _going_on(result: Json) -> Json:
    hint = f'No answer yet. To go on waiting, call wait with id "{result["id"]}".'
    return result | {"next": hint} if result["status"] == "pending" else result


def _face(card: Json) -> Json:
    return _only(card, "id title column note notice")


def _excerpts(message: Json) -> Json:
    long = (name for name in ("body", "response", "error") if len(message[name] or "") > EXCERPT)
    return message | {name: f"{message[name][:EXCERPT]} […]" for name in long}


def _only(record: Json, fields: str) -> Json:
    return {name: record[name] for name in fields.split() if record[name] is not None}
