"""An agent's task as its events build it up, and the answer in it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Annotated

from a2a.types import Artifact, Part, Role, StreamResponse, Task, TaskState
from pydantic import BaseModel, Field

from adapters.a2a import parts
from bus.board.questions import MAX_CHOICES

ASKING = {TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED}
ENDED = {
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_CANCELED,
    TaskState.TASK_STATE_REJECTED,
}


class _Offer(BaseModel, extra="forbid"):
    choices: Annotated[
        list[Annotated[str, Field(pattern=r"\S", max_length=200)]], Field(max_length=MAX_CHOICES)
    ]


class RemoteTask:
    def __init__(self, id: str, context: str) -> None:
        self.id, self.context = id, context
        self.status = Task().status
        self._artifacts: dict[str, Artifact] = {}
        self._last_words: list[Part] = []

    @property
    def state(self) -> str:
        known = self.status.state in TaskState.values()
        name = TaskState.Name(self.status.state) if known else "unknown"
        return name.removeprefix("TASK_STATE_").lower().replace("_", "-")

    @property
    def says(self) -> str:
        """The text that came with its state."""
        return parts.text_of(self.status.message.parts)

    def question(self) -> tuple[str, list[str]]:
        """Return what it asks, and the choices that it offers. A question cannot carry files."""
        said, choices = [*self.status.message.parts], []
        if len(said) > 1 and said[-1].HasField("data"):
            with suppress(ValueError):
                choices = _Offer.model_validate_json(parts.text_of(said[-1:])).choices
                del said[-1]
        files = (f"[Not shown: {one.filename or 'a file'}]" for one in said if one.HasField("raw"))
        return "\n".join([parts.text_of(said), *files]).strip(), choices

    def apply(self, event: StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "task":
                self.replace(event.task)
            case "message":  # an answer with no task to it
                self._identify("", event.message.context_id)
                self.status = Task().status
                self.status.state = TaskState.TASK_STATE_COMPLETED
                self.status.message.CopyFrom(event.message)
            case "status_update":
                self._identify(event.status_update.task_id, event.status_update.context_id)
                self.status = event.status_update.status
            case "artifact_update":
                update, id = event.artifact_update, event.artifact_update.artifact.artifact_id
                self._identify(update.task_id, update.context_id)
                if update.append and id in self._artifacts:
                    self._artifacts[id].parts.extend(update.artifact.parts)
                else:
                    self._artifacts[id] = update.artifact

    def replace(self, task: Task) -> None:
        self._identify(task.id, task.context_id)
        self.status = task.status
        self._artifacts = {one.artifact_id or str(n): one for n, one in enumerate(task.artifacts)}
        said = [message for message in task.history if message.role == Role.ROLE_AGENT]
        self._last_words = [*said[-1].parts] if said else []

    def answer(self, *, typed: bool) -> list[Part]:
        """Return its artifacts, with its last words if they hold no text. `typed` prefers data."""
        found = [part for artifact in self._artifacts.values() for part in _whole(artifact)]
        closing = [*self.status.message.parts]
        files = [part for part in (*found, *closing) if part.HasField("raw")]
        data = [part for part in (*closing, *found) if part.HasField("data")]
        if typed and data:
            return [data[-1], *files]
        return [*(_words(found) or _words(closing or self._last_words)), *files]

    def _identify(self, id: str, context: str) -> None:
        self.id, self.context = self.id or id, context or self.context


def _whole(artifact: Artifact) -> Iterator[Part]:
    """Yield an artifact's parts, with the pieces of a streamed text joined."""
    for is_text, group in groupby(artifact.parts, lambda part: part.HasField("text")):
        if is_text:
            yield Part(text="".join(part.text for part in group))
            continue
        for part in group:
            if part.HasField("raw") and not part.filename:
                part.filename = artifact.name
            yield part


def _words(found: Iterable[Part]) -> list[Part]:
    return [part for part in found if not part.HasField("raw")]
