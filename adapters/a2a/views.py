"""Show the bus's tasks to one caller as A2A tasks and events. Reading their files blocks."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from google.protobuf.timestamp_pb2 import Timestamp

from adapters.a2a import parts
from adapters.api.routes import PREFIX
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.core.decisions import Decision
from bus.integrations import a2a

Event = TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class Viewer:
    """One request's caller, and the bot that it is for."""

    def __init__(self, caller: Caller, bot: str, site: str) -> None:
        self.caller = caller
        self.bot = bot
        self._site = site
        self._room = caller.store.settings.limits.max_file_bytes  # for files in the response
        self._takes_data = True

    def accept(self, modes: Sequence[str]) -> None:
        """Give JSON as text from now on, if the caller lists what it takes and JSON is not there."""
        kinds = [mode.partition(";")[0].strip().lower() for mode in modes]
        self._takes_data = not kinds or any(fnmatchcase(parts.JSON, kind) for kind in kinds)

    def task(self, task: a2a.Task, history: int | None = None, *, artifacts: bool = True) -> Task:
        """`history` is how many of its latest messages to include, or None for all."""
        messages = [] if history == 0 else self._history(task)[-(history or 0) :]
        return Task(
            id=str(task.message.id),
            context_id=task.context,
            status=self._status(task, task.updates[-1]),
            artifacts=self._artifacts(task) if artifacts else (),
            history=messages,
        )

    def events(self, before: a2a.Task, task: a2a.Task) -> list[Event]:
        """Return what has happened to a task since an earlier look. Artifacts precede the end."""
        id, context = str(task.message.id), task.context
        new = task.updates[len(before.updates) :] or task.updates[-1:]
        events: list[Event] = [
            TaskStatusUpdateEvent(task_id=id, context_id=context, status=self._status(task, one))
            for one in new
        ]
        events[-1:-1] = [
            TaskArtifactUpdateEvent(task_id=id, context_id=context, artifact=one, last_chunk=True)
            for one in self._artifacts(task)
        ]
        return events

    def _status(self, task: a2a.Task, update: a2a.Update) -> TaskStatus:
        message = None
        if update.question:
            asked = (one.question for one in task.exchanges if one.question.id == update.question)
            message = self._question(task, next(asked))
        elif update.needs_person:
            message = _message(task, f"wait-{update.at:f}", [Part(text="Waiting for a person.")])
        elif update.phase in (a2a.Phase.FAILED, a2a.Phase.CANCELED):
            why = Part(text=task.message.error or update.phase)
            message = _message(task, f"end-{task.message.id}", [why])
        (timestamp := Timestamp()).FromMilliseconds(int(update.at * 1000))
        state = f"TASK_STATE_{update.phase.name}"
        return TaskStatus(state=state, message=message, timestamp=timestamp)

    def _history(self, task: a2a.Task) -> list[Message]:
        """Return the texts that were exchanged. The caller's files are not sent back."""
        sent = [parts.of_text(task.message.body)]
        messages = [_message(task, task.message_id, sent, Role.ROLE_USER)]
        for asked, answer_id in task.exchanges:
            messages.append(self._question(task, asked))
            if answer_id and asked.answer:
                answer = [parts.of_text(asked.answer)]
                messages.append(_message(task, answer_id, answer, Role.ROLE_USER))
        return messages

    def _question(self, task: a2a.Task, asked: Decision) -> Message:
        choices = [self._text(json.dumps({"choices": asked.choices}))] if asked.choices else []
        return _message(task, f"question-{asked.id}", [Part(text=asked.text), *choices])

    def _artifacts(self, task: a2a.Task) -> list[Artifact]:
        text, files = task.message.response, task.message.response_files
        found = [
            Artifact(artifact_id=one.id, name=one.name, parts=[self._file(one)]) for one in files
        ]
        if text is None or (files and not text.strip()):
            return found
        return [Artifact(artifact_id="answer", name="answer", parts=[self._text(text)]), *found]

    def _text(self, text: str) -> Part:
        return parts.of_text(text) if self._takes_data else Part(text=text)

    def _file(self, file: File) -> Part:
        if file.size > self._room:
            url = f"{self._site}{PREFIX}/download/{file.id}"
            return Part(url=url, filename=file.name, media_type=file.media_type)
        self._room -= file.size
        return parts.of_file(self.caller, file)


def _message(task: a2a.Task, id: str, content: list[Part], role: Role = Role.ROLE_AGENT) -> Message:
    return Message(
        message_id=id,
        task_id=str(task.message.id),
        context_id=task.context,
        role=role,
        parts=content,
    )
