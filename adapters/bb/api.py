"""A client for bb's HTTP API. The API is not stable, so it reads as few fields as it can."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from bus.base.text import one_line
from bus.errors import BusError
from bus.integrations.bb.remote_threads import RemoteProject, RemoteThread

T = TypeVar("T")
TIMEOUT = httpx.Timeout(30, connect=5)
MAX_IDS = 200  # in one listing
PERSONAL = "proj_personal"
CHECKOUT = "project-checkout"
_PHASES = {
    "pending": "created",
    "starting": "started",
    "active": "started",
    "stopping": "started",
    "idle": "idle",
    "error": "failed",
}


class BbError(BusError):
    """A failed call to bb. `code` is bb's error code, if it answered."""

    def __init__(self, why: str, code: str | None = None, *, safe_to_retry: bool = False) -> None:
        super().__init__(why)
        self.code = code
        self.safe_to_retry = safe_to_retry


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Source(_Model):
    path: str | None = None
    is_default: bool = False


class _Project(_Model):
    id: str
    name: str
    sources: list[_Source] = []


class _Thread(_Model):
    id: str
    project_id: str
    status: str | None = None
    visibility: str | None = None
    title: str | None = None
    title_fallback: str | None = None
    parent_thread_id: str | None = None
    source_thread_id: str | None = None
    lifecycle_owner_thread_id: str | None = None
    updated_at: float = 0
    archived_at: float | None = None
    has_pending_interaction: bool | None = None
    environment_branch_name: str | None = None
    environment_provider_id: str | None = None
    environment_path: str | None = None
    environment_workspace_display_kind: str | None = None


class _Output(_Model):
    output: str | None = None


class _Failure(_Model):
    code: str
    message: str = ""
    retryable: bool | None = None


_PROJECTS, _THREADS = TypeAdapter(list[_Project]), TypeAdapter(list[_Thread])
_THREAD, _OUTPUT = TypeAdapter(_Thread), TypeAdapter(_Output)


class Bb:
    def __init__(self, url: str, client: httpx.AsyncClient) -> None:
        self.url = url.rstrip("/")
        self._public_url = str(httpx.URL(url).copy_with(userinfo=b"")).rstrip("/")
        self._client = client

    def __str__(self) -> str:
        return f"bb at {self._public_url}"

    async def projects(self) -> list[RemoteProject]:
        answer = await self._call("GET", "projects", params={"includePersonal": True})
        projects = self._parse(answer, _PROJECTS)
        return [RemoteProject(one.id, one.name, _folder(one)) for one in projects]

    async def threads(self, ids: Collection[str] = ()) -> list[RemoteThread]:
        """List all threads, or at least those in `ids`. Unpaged, as a page shift can hide one."""
        only = {"threadIds": ",".join(ids)} if 0 < len(ids) <= MAX_IDS else {}
        answer = await self._call("GET", "threads", params={"includeHidden": True, **only})
        return [*map(self._remote_thread, self._parse(answer, _THREADS))]

    async def is_deleted(self, id: str) -> bool:
        try:
            await self._call("GET", _thread_path(id))
        except BbError as error:
            if error.code != "thread_not_found":
                raise
            return True
        return False

    async def last_message(self, id: str) -> str | None:
        try:
            answer = await self._call("GET", f"{_thread_path(id)}/output")
            return self._parse(answer, _OUTPUT).output
        except BbError as error:
            if error.code is None:
                raise
            return None  # older servers lack this route

    async def create(self, project: str, title: str, text: str) -> str:
        thread = {"projectId": project, "title": title, "origin": "sdk", "input": _input(text)}
        thread["environment"] = {"type": "project-default"}
        return self._parse(await self._call("POST", "threads", json=thread), _THREAD).id

    async def send(self, id: str, text: str) -> None:
        message = {"input": _input(text), "mode": "queue-if-active"}
        await self._call("POST", f"{_thread_path(id)}/send", json=message)

    async def rename(self, id: str, title: str) -> None:
        await self._call("PATCH", _thread_path(id), json={"title": title})

    async def archive(self, id: str) -> None:
        await self._call("POST", f"{_thread_path(id)}/archive-all")

    async def unarchive(self, id: str) -> None:
        await self._call("POST", f"{_thread_path(id)}/unarchive")

    async def _call(self, method: str, path: str, **options: Any) -> bytes:
        try:
            response = await self._client.request(method, f"{self.url}/api/v1/{path}", **options)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout):
            raise BbError(f"{self} cannot be reached. Is it running?", safe_to_retry=True) from None
        except httpx.HTTPError as error:
            raise BbError(f"{self} gave no answer ({type(error).__name__}).") from None
        if response.is_success:
            return response.content
        try:
            failure = _Failure.model_validate_json(response.content)
        except ValidationError:
            raise BbError(f"{self} answered {response.status_code}.") from None
        raise BbError(
            f"bb says: {one_line(failure.message or failure.code, 300)}",
            failure.code,
            safe_to_retry=bool(failure.retryable) or failure.code == "host_unavailable",
        )

    def _parse(self, answer: bytes, adapter: TypeAdapter[T]) -> T:
        try:
            return adapter.validate_json(answer)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the body"
            raise BbError(f"{self} gave a strange answer ({where}: {fault['msg']}).") from None

    def _remote_thread(self, thread: _Thread) -> RemoteThread:
        names = (thread.title, thread.title_fallback, f"Thread {thread.id[:8]}")
        hidden, archived = thread.visibility == "hidden", thread.archived_at is not None
        phase = "waiting" if thread.has_pending_interaction else _PHASES.get(thread.status or "")
        is_personal = thread.project_id == PERSONAL
        project = "" if is_personal else f"/projects/{quote(thread.project_id, safe='')}"
        return RemoteThread(
            id=thread.id,
            project=thread.project_id,
            title=one_line(next(name for name in names if name and name.strip()), 200),
            phase="archived" if archived else phase,
            parent=thread.parent_thread_id,
            forked_from=thread.source_thread_id if hidden else None,
            hidden=hidden,
            branch=thread.environment_branch_name,
            worktree=not archived and not _keeps_workspace(thread),
            url=f"{self._public_url}{project}/{_thread_path(thread.id)}",
            updated_at=thread.updated_at / 1000,
            owner=thread.lifecycle_owner_thread_id,
        )


def http_client() -> httpx.AsyncClient:
    """Return a client that ignores proxies, as bb is on loopback and has no authentication."""
    return httpx.AsyncClient(timeout=TIMEOUT, trust_env=False)


def _keeps_workspace(thread: _Thread) -> bool:
    """Whether bb is known to keep the thread's files when it is archived."""
    kind, path = thread.environment_workspace_display_kind, thread.environment_path
    if not thread.environment_provider_id:  # an older bb, whose "other" may be a folder it deletes
        return kind == "unmanaged-worktree"
    # A checkout on another machine may be in a sandbox, which is destroyed whole.
    is_here = not path or os.path.isdir(path)  # noqa: PTH112 (it never raises)
    return thread.environment_provider_id == CHECKOUT and kind != "managed-worktree" and is_here


def _folder(project: _Project) -> str | None:
    sources = sorted(project.sources, key=lambda source: not source.is_default)
    folders = (Path(source.path) for source in sources if source.path)
    return next((str(one.resolve()) for one in folders if one.is_absolute() and one.is_dir()), None)


def _thread_path(thread: str) -> str:
    return f"threads/{quote(thread, safe='')}"


def _input(text: str) -> Any:
    return [{"type": "text", "text": text}]
