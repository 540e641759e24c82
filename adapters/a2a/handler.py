"""A2A's methods, which the SDK calls for either binding and version."""

import logging
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size
from anyio import to_thread
from starlette.requests import Request

from adapters.a2a import metadata, parts
from adapters.a2a.views import Event, Viewer
from adapters.api.routes import while_connected
from bus.errors import BusError, Invalid, NotFound, Refused
from bus.integrations import a2a
from bus.queue.outbox import Draft

NO_PUSH = "This agent sends no push notifications. Subscribe to the task instead."
_TOKEN = struct.Struct("!dq")  # a cursor

log = logging.getLogger("bus")


class Handler(RequestHandler):
    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        viewer, waits = _viewer(context), not params.configuration.return_immediately
        with _as_a2a_errors():
            history = _history_length(params.configuration)
            await _check_files(context.state["request"], params.message)
            task = await to_thread.run_sync(_send, viewer, params, waits)
            if waits:
                watch = partial(viewer.caller.ablock, a2a.watch, task, lambda now: now.is_settled)
                task = await while_connected(context.state["request"], watch) or task
            return await to_thread.run_sync(viewer.task, task, history)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Task | Event]:
        viewer = _viewer(context)
        with _as_a2a_errors():
            history = _history_length(params.configuration)
            await _check_files(context.state["request"], params.message)
            task = await to_thread.run_sync(_send, viewer, params, True)
            yield await to_thread.run_sync(viewer.task, task, history)
            async for event in _follow(viewer, task, until=lambda now: now.is_settled):
                yield event

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Task | Event]:
        viewer = _viewer(context)
        with _as_a2a_errors():
            validate_proto_required_fields(params)
            task = await viewer.caller.soon(a2a.get, viewer.bot, params.id)
            if task.has_ended:
                raise UnsupportedOperationError(f"Task {params.id} has ended. Get it instead.")
            yield await to_thread.run_sync(viewer.task, task)
            async for event in _follow(viewer, task, until=lambda now: now.has_ended):
                yield event

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        viewer = _viewer(context)
        with _as_a2a_errors():
            validate_proto_required_fields(params)
            history = _history_length(params)
            return await to_thread.run_sync(
                lambda: viewer.task(viewer.caller(a2a.get, viewer.bot, params.id), history)
            )

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        viewer = _viewer(context)
        with _as_a2a_errors(refusal=TaskNotCancelableError):
            validate_proto_required_fields(params)
            return await to_thread.run_sync(
                lambda: viewer.task(viewer.caller(a2a.cancel, viewer.bot, params.id))
            )

    async def on_list_tasks(
        self, params: ListTasksRequest, context: ServerCallContext
    ) -> ListTasksResponse:
        with _as_a2a_errors():
            await _check_status(context.state["request"])
            return await to_thread.run_sync(_list, _viewer(context), params)

    async def on_get_extended_agent_card(self, params: object, context: object) -> NoReturn:
        raise UnsupportedOperationError("This agent has no extended card.")

    async def _refuse_push(self, params: object, context: object) -> NoReturn:
        raise PushNotificationNotSupportedError(NO_PUSH)

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push


def is_json_rpc(request: Request) -> bool:
    return bool(request.scope["path"] == "/" and request.method == "POST")


def _viewer(context: ServerCallContext) -> Viewer:
    viewer: Viewer = context.state["request"].state.viewer
    return viewer


def _send(viewer: Viewer, params: SendMessageRequest, waits: bool) -> a2a.Task:
    validate_proto_required_fields(params)
    if params.configuration.HasField("task_push_notification_config"):
        raise PushNotificationNotSupportedError(NO_PUSH)
    viewer.accept(params.configuration.accepted_output_modes)
    message, caller = params.message, viewer.caller
    route, schema = metadata.read(message)
    text, files = parts.read(caller, message.parts)
    draft = Draft(viewer.bot, text, schema=schema, files=files)
    if message.task_id:
        return caller(a2a.answer, draft, message.message_id, message.task_id, message.context_id)
    references = [*message.reference_task_ids]
    return caller(
        a2a.send, draft, message.message_id, message.context_id, references, route, waits=waits
    )


async def _follow(
    viewer: Viewer, task: a2a.Task, until: Callable[[a2a.Task], bool]
) -> AsyncGenerator[Event]:
    while not until(task):
        before, task = task, await viewer.caller.ablock(a2a.watch, task, task.differs_from)
        for event in await to_thread.run_sync(viewer.events, before, task):
            yield event


async def _check_files(request: Request, message: Message) -> None:
    """Refuse a file that is not base64. The SDK drops what it cannot read, and keeps the rest."""
    if not any(part.HasField("raw") for part in message.parts):
        return
    body = await request.json()
    sent = (body["params"] if is_json_rpc(request) else body)["message"].get("parts") or ()
    for number, (given, part) in enumerate(zip(sent, message.parts, strict=False), 1):
        if part.HasField("raw"):
            text = given["raw"] if "raw" in given else given["file"]["bytes"]  # 1.0, or 0.3
            digits = len(text) - sum(map(text.count, "=\r\n "))
            if digits * 3 // 4 != len(part.raw) or "=" in text.rstrip("=\r\n "):
                raise Invalid(f"The file in part {number} is not plain base64.")


async def _check_status(request: Request) -> None:
    """Refuse to filter by an unknown state, which the SDK would read as no filter at all."""
    given = (await request.json()).get("params") if is_json_rpc(request) else request.query_params
    status = given.get("status") if given else None
    if status and str(status) not in (*TaskState.keys(), *map(str, TaskState.values())):
        raise Invalid(f"status: {str(status)[:80]!r} is not a state, such as TASK_STATE_WORKING.")


def _list(viewer: Viewer, params: ListTasksRequest) -> ListTasksResponse:
    size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    history = _history_length(params)
    state = TaskState.Name(params.status).removeprefix("TASK_STATE_").lower()
    is_dated = params.HasField("status_timestamp_after")
    page = viewer.caller(
        a2a.listing,
        viewer.bot,
        size,
        context=params.context_id,
        phase=state if params.status else None,
        since=params.status_timestamp_after.ToMicroseconds() / 1e6 if is_dated else None,
        after=_cursor(params.page_token) if params.page_token else None,
    )
    return ListTasksResponse(
        tasks=[viewer.task(one, history, artifacts=params.include_artifacts) for one in page.tasks],
        next_page_token=urlsafe_b64encode(_TOKEN.pack(*page.next)).decode() if page.next else "",
        page_size=size,
        total_size=page.total,
    )


def _cursor(token: str) -> a2a.Cursor:
    try:
        return a2a.Cursor(*_TOKEN.unpack(urlsafe_b64decode(token)))
    except (ValueError, struct.error):
        raise Invalid("pageToken is not a nextPageToken of this agent's.") from None


def _history_length(
    params: SendMessageConfiguration | GetTaskRequest | ListTasksRequest,
) -> int | None:
    validate_history_length(params)
    return params.history_length if params.HasField("history_length") else None


@contextmanager
def _as_a2a_errors(refusal: type[A2AError] = UnsupportedOperationError) -> Iterator[None]:
    try:
        yield
    except A2AError:
        raise
    except a2a.NoSuchTask as error:
        raise TaskNotFoundError(str(error)) from None
    except (Invalid, NotFound) as error:
        raise InvalidParamsError(str(error)) from None
    except Refused as error:
        raise refusal(str(error)) from None
    except BusError as error:
        raise InternalError(str(error)) from None
    except Exception:
        log.exception("An A2A request failed")
        raise InternalError("The request failed. The daemon's log says why.") from None
