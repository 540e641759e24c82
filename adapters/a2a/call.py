"""One run of a remote bot: send its message or pick up its task, and follow that to a result."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, cast

import anyio
from a2a.types import (
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    TaskState,
    TaskStatus,
)
from a2a.utils.errors import TaskNotFoundError
from anyio import to_thread

from adapters.a2a import metadata, parts
from adapters.a2a.remote_agent import Fault, Link, RemoteAgent
from adapters.a2a.remote_task import ASKING, ENDED, RemoteTask
from bus.base import transcript
from bus.base.actor import Actor
from bus.base.states import Outcome, Status
from bus.base.text import one_line
from bus.base.times import countdown
from bus.board import questions
from bus.core.caller import Caller
from bus.errors import Brake, BusError, Invalid, StoreError
from bus.integrations import remote_tasks
from bus.integrations.remote_tasks import Request
from bus.queue import waiting
from bus.queue.runs import Result
from bus.work import assignments, prompts, pulling
from dispatcher.courier import write_with_retry
from dispatcher.steps import RunAborted, Steps

STOP_POLL = 0.1
SHORTEST_POLL, LONGEST_POLL = 0.005, 5.0
SILENCE = 60  # seconds, after which a connection is taken for dead
LINGER = 0.05  # for a stream's end, so that its connection can be used again


class Call:
    _request: Request
    _link: Link
    _task: RemoteTask

    def __init__(self, caller: Caller, agent: RemoteAgent, steps: Steps) -> None:
        self.fault: Fault | None = None
        self._caller, self._agent, self._steps, self._job = caller, agent, steps, steps.job
        self._sending = False  # the agent may have a task whose id we do not know yet
        self._answering: int | None = None  # the decision whose answer is on its way
        self._answered: TaskStatus | None = None  # which an agent may still show for a while
        self._logged = ""
        self._result: Result | None = None

    async def run(self) -> Result:
        """Return the run's result, or raise `RunAborted` if it was stopped."""
        scope = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as group:
            group.start_soon(self._end_when_told, scope)
            with scope:
                self._result = await self._attempt()
            group.cancel_scope.cancel()
        if self._result:
            return self._result
        if self._steps.stopping == Outcome.TIMEOUT:
            await self._write(remote_tasks.drop, cancel=True)
        self._steps.check_stop()
        return Result(Outcome.RELEASED, "The service that calls remote bots was stopped")

    async def _end_when_told(self, scope: anyio.CancelScope) -> None:
        """End the call, but first wait for its task's id, to cancel or pick up the task by."""
        try:
            await self._watch()
        finally:
            with anyio.move_on_after(self._steps.grace, shield=True):
                while self._sending:
                    await anyio.sleep(STOP_POLL)
            scope.cancel()

    async def _watch(self) -> None:
        """Return when the run must stop, or is found to wait for itself through another bus."""
        check_in = countdown(waiting.RENEW_EVERY)
        while not self._steps.stopping:
            await anyio.sleep(STOP_POLL)
            if check_in() <= 0:
                check_in = countdown(waiting.RENEW_EVERY)
                try:
                    with suppress(StoreError):
                        await self._caller.soon(remote_tasks.refuse_cycle, self._job.token)
                except Brake as brake:
                    self._result = Result(Outcome.UNUSABLE, str(brake))
                    return

    async def _attempt(self) -> Result | None:
        try:
            self._steps.check_stop()
            return await self._converse()
        except RunAborted:
            return None
        except Fault as fault:
            self.fault = fault
            return Result(fault.outcome, str(fault), unstarted=fault.unreachable)
        except StoreError as error:
            return Result(Outcome.INTERRUPTED, str(error))
        except BusError as error:
            return Result(Outcome.UNUSABLE, str(error))
        finally:
            self._sending = False

    async def _converse(self) -> Result:
        assert self._job.settings.a2a
        url = self._job.settings.a2a.url
        self._request = await self._caller.soon(remote_tasks.request, self._job.token, url)
        record = self._request.record
        self._task = task = RemoteTask(record.task, record.context)
        self._link = await self._agent.link()
        if task.id:
            await self._fetch()
        else:
            await self._send(record.key, await to_thread.run_sync(self._parts))
        while True:
            await self._follow()
            if task.status.state in ENDED:
                return await self._conclude()
            if not await self._pass_on_answer():
                return Result(Outcome.RELEASED, "it is waiting for an answer to its question")

    def _parts(self) -> list[Part]:
        """Return what to send. A schema goes as an instruction, unless the agent is a bus."""
        request, schema, most = self._request, self._job.schema, self._job.limits.max_file_bytes
        if sum(file.size for file in request.files) > most:  # they travel in one request
            raise Invalid(f"Its files are over limits.max_file_bytes ({most:,}) together.")
        found = parts.write(
            self._caller, prompts.gather(self._caller, request.prompt), request.files
        )
        if request.rejected:
            found.append(Part(text=f"[The last attempt was not accepted]\n{request.rejected}"))
        if schema and not self._link.is_bus:
            found.append(Part(text=prompts.json_instruction(schema)))
        return found

    async def _send(self, key: str, content: list[Part]) -> None:
        task = self._task
        message = Message(
            message_id=key,
            role=Role.ROLE_USER,
            parts=content,
            task_id=task.id,
            context_id=task.context,
        )
        metadata.write(message, self._request.route, self._job.schema)
        request = SendMessageRequest(message=message, configuration={"history_length": 0})
        self._steps.check_stop()
        self._sending = True
        try:
            await self._read(self._link.client.send_message(request))
        except Fault as fault:
            if self._sending and fault.outcome is Outcome.UNUSABLE and task.context and not task.id:
                hint = "If it has lost this conversation, send with --fresh"
                raise Fault(fault.outcome, f"{str(fault).rstrip('.')}. {hint}") from None
            if self._sending or fault.outcome is Outcome.UNUSABLE:
                raise
        if self._sending:
            raise Fault(Outcome.FAILED, f"{self._agent.origin} ended its stream with no answer")

    async def _follow(self) -> None:
        """Return once the task has ended or asks something. Poll, where a stream will not do."""
        began, streams = time.monotonic(), self._link.card.capabilities.streaming
        while not self._is_settled:
            self._steps.count_time_before_adoption()  # one that ended meanwhile is not late
            if streams:
                try:
                    request = SubscribeToTaskRequest(id=self._task.id)
                    await self._read(self._link.client.subscribe(request))
                except Fault as fault:  # it may just have ended, and if not, the fetch will say
                    if fault.outcome is Outcome.RATE_LIMITED:
                        raise
                if self._is_settled:
                    return
            await anyio.sleep(min(max((time.monotonic() - began) / 4, SHORTEST_POLL), LONGEST_POLL))
            await self._fetch()

    @property
    def _is_settled(self) -> bool:
        status = self._task.status
        return status.state in ENDED or (status.state in ASKING and status != self._answered)

    async def _read(self, events: AsyncIterator[StreamResponse]) -> None:
        patience = float("inf") if self._sending else SILENCE
        with self._agent.faults(), anyio.move_on_after(patience) as scope:
            async with aclosing(cast(Any, events)):
                async for event in events:
                    self._task.apply(event)
                    if event.HasField("status_update"):
                        self._answered = None
                    if self._sending and (self._task.id or self._is_settled):
                        await self._record()
                    self._log()
                    scope.deadline = anyio.current_time() + (
                        LINGER if self._is_settled else SILENCE
                    )

    async def _fetch(self, history: int = 0) -> None:
        request = GetTaskRequest(id=self._task.id, history_length=history)
        try:
            with self._agent.faults():
                self._task.replace(await self._link.client.get_task(request))
        except Fault as fault:
            if not isinstance(fault.__cause__, TaskNotFoundError):
                raise
            await self._write(remote_tasks.drop, cancel=False)
            raise Fault(Outcome.INTERRUPTED, f"{self._agent.origin} has lost its task") from None
        self._log()

    async def _record(self) -> None:
        if self._answering:
            await write_with_retry(self._caller, remote_tasks.answer_passed_on, self._answering)
        else:
            record = replace(self._request.record, task=self._task.id, context=self._task.context)
            await self._write(remote_tasks.accepted, record)
        self._sending, self._answering = False, None

    async def _pass_on_answer(self) -> bool:
        """Ask the task's question. If it was asked before and has an answer, send the agent that."""
        job, task = self._job, self._task
        bot = Caller(self._caller.store, Actor(job.bot, run=job.token))
        text, choices = task.question()
        if task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED:
            text = f"{job.bot} needs to be authorised. Answer once it is. {text}"
            decision = await bot.soon(questions.question, text, choices)
        else:
            text = text or f"{job.bot} needs more input, and does not say what."
            decision = await bot.soon(questions.question, text, choices, to="sender")
        if decision.status is not Status.DONE:
            return False
        self._answering, self._answered = decision.id, task.status
        answer = "\n".join(filter(None, (decision.answer, decision.feedback)))
        await self._send(f"{self._request.record.key}-{decision.id}", [parts.of_text(answer)])
        return True

    async def _conclude(self) -> Result:
        task, typed = self._task, bool(self._job.schema)
        if task.status.state != TaskState.TASK_STATE_COMPLETED:
            await self._write(remote_tasks.drop, cancel=False)
            # Another bus has made its own attempts, and ours would multiply them at each hop.
            again = task.status.state == TaskState.TASK_STATE_FAILED and not self._link.is_bus
            why = self._agent.without_token(task.says) or "It gave no reason."
            why = f"{self._job.bot}'s task ended as {task.state}: {why}"
            return Result(Outcome.FAILED if again else Outcome.UNUSABLE, why)
        if not (answer := task.answer(typed=typed)) and task.id:
            await self._fetch(history=1)
            answer = task.answer(typed=typed)
        return await to_thread.run_sync(self._store_answer, answer)

    def _store_answer(self, answer: list[Part]) -> Result:
        text, files = parts.read(self._caller, answer)
        if why := pulling.fault_in(
            text, pulling.identity(self._caller.store.settings, self._job.bot)
        ):
            return Result(Outcome.UNUSABLE, why)
        fit = self._caller(assignments.fit_of, self._job.token, text) if self._job.schema else None
        return Result(Outcome.ANSWERED, text, files=files, fit=fit)

    async def _write(self, step: Any, *args: Any, **options: Any) -> None:
        await write_with_retry(self._caller, step, self._job.token, *args, **options)

    def _log(self) -> None:
        """Add the task's state to the run's transcript, if it has changed."""
        task = self._task
        words = " ".join(part.text[:1000] for part in task.status.message.parts[:10])
        if (line := one_line(f"[{task.state}] {words}", 1000)) != self._logged:
            self._logged = line
            entry = {"at": time.time(), "kind": "text", "text": f"{line}\n"}
            with suppress(OSError):  # a full disk must not cost the answer
                self._steps.folder.mkdir(parents=True, exist_ok=True)
                with (self._steps.folder / transcript.FILE).open("a") as file:
                    if file.tell() < self._job.limits.max_log_bytes:
                        file.write(f"{json.dumps(entry)}\n")
