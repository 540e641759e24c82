"""A stand-in for a bb server, on a port of its own. It follows bb's source, and is not bb."""

import asyncio
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

from tests.rig import eventually

PROJECT = "proj_app"
PERSONAL = "proj_personal"
MANAGED = {
    "environmentProviderId": "git-worktree",
    "environmentWorkspaceDisplayKind": "managed-worktree",
    "environmentBranchName": "bb/fix",
}
_ONLY_IN_LISTS = (
    "hasPendingInteraction",
    "environmentBranchName",
    "environmentProviderId",
    "environmentPath",
    "environmentWorkspaceDisplayKind",
)


def refusal(status, code, message="No."):
    return JSONResponse({"code": code, "message": message}, status)


def days_ago(days):
    return int((time.time() - days * 86400) * 1000)


class FakeBb:
    def __init__(self):
        self.projects = {
            PROJECT: {"id": PROJECT, "kind": "standard", "name": "App", "sources": []},
            PERSONAL: {"id": PERSONAL, "kind": "personal", "name": "Personal", "sources": []},
        }
        self.threads = {}
        self.outputs = {}
        self.acts = []  # (name, thread, body) of each call that changed something
        self.overrides = {}  # a route's name, and the response to give in its place
        self.silent = False  # tells its sockets nothing
        self.has_socket = True
        self._subscribers = set()
        self._port = 0
        self._server = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def start(self):
        """After a stop, on the same port again."""
        listener = socket.create_server(("127.0.0.1", self._port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        config = uvicorn.Config(
            self._app(), log_config=None, lifespan="off", ws="websockets-sansio"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def add(self, id, output=None, **fields):
        self.outputs[id] = output
        self.threads[id] = {
            "id": id,
            "projectId": PROJECT,
            "visibility": "visible",
            "status": "pending",
            "title": f"About {id}",
            "titleFallback": None,
            "parentThreadId": None,
            "sourceThreadId": None,
            "lifecycleOwnerThreadId": None,
            "createdAt": days_ago(0),
            "updatedAt": days_ago(0) + 1,
            "archivedAt": None,
            "hasPendingInteraction": False,
            "environmentBranchName": None,
            "environmentProviderId": "project-checkout",
            "environmentPath": str(Path(__file__).parent),
            "environmentWorkspaceDisplayKind": "other",
            "somethingNew": {"that": "we ignore"},
        } | fields
        self._announce(id, "thread-created")

    def change(self, id, output=None, **fields):
        self.outputs[id] = output or self.outputs[id]
        thread = self.threads[id]
        self.threads[id] = (
            thread | {"updatedAt": max(days_ago(0), thread["updatedAt"]) + 1} | fields
        )
        self._announce(id, "status-changed")

    def delete(self, id):
        del self.threads[id]
        self._announce(id, "thread-deleted")

    def is_archived(self, id):
        return self.threads[id]["archivedAt"] is not None

    def _announce(self, id, change):
        message = {"type": "changed", "entity": "thread", "id": id, "changes": [change]}
        for loop, peer in [] if self.silent else list(self._subscribers):
            asyncio.run_coroutine_threadsafe(peer.send_json(message), loop)

    def _app(self):
        routes = {
            "GET /projects": self._projects,
            "GET /threads": self._list,
            "POST /threads": self._create,
            "GET /threads/{id}": self._get,
            "PATCH /threads/{id}": self._rename,
            "GET /threads/{id}/output": self._output,
            "POST /threads/{id}/send": self._send,
            "POST /threads/{id}/archive-all": self._archive,
            "POST /threads/{id}/unarchive": self._unarchive,
        }
        return Starlette(
            routes=[
                *(self._route(*line.split(), handle) for line, handle in routes.items()),
                WebSocketRoute("/ws", self._socket),
            ],
            exception_handlers={404: lambda *_: refusal(404, "not_found")},
        )

    def _route(self, method, path, handle):
        name = handle.__name__.lstrip("_")

        async def endpoint(request):
            id = request.path_params.get("id")
            if "origin" in request.headers:
                return refusal(403, "forbidden_origin")
            if name in self.overrides:
                return self.overrides[name]
            if id and id not in self.threads:
                return refusal(404, "thread_not_found")
            body = await request.json() if await request.body() else None
            answer = handle(id, request.query_params if method == "GET" else body)
            if isinstance(answer, Response):
                return answer
            if method != "GET":
                self.acts.append((name, id, body))
            return JSONResponse(answer, 201 if name == "create" else 200)

        return Route(f"/api/v1{path}", endpoint, methods=[method])

    def _projects(self, _, query):
        personal = query.get("includePersonal") == "true"
        return [one for one in self.projects.values() if personal or one["id"] != PERSONAL]

    def _list(self, _, query):
        ids = query["threadIds"].split(",") if "threadIds" in query else self.threads
        if "threadIds" in query and len(ids) > 200:
            return refusal(400, "invalid_request")
        hidden = query.get("includeHidden") == "true"
        newest_first = reversed(list(self.threads.values()))
        return [
            t for t in newest_first if t["id"] in ids and (hidden or t["visibility"] != "hidden")
        ]

    def _get(self, id, _):
        return {key: value for key, value in self.threads[id].items() if key not in _ONLY_IN_LISTS}

    def _output(self, id, _):
        return {"output": self.outputs[id]}

    def _create(self, _, body):
        if not (body.get("input") and body.get("origin") and body.get("environment")):
            return refusal(400, "invalid_request")
        if body["projectId"] not in self.projects:
            return refusal(404, "project_not_found", "Project not found")
        id = f"thr_new{len(self.threads)}"
        self.add(id, projectId=body["projectId"], title=body.get("title"), status="starting")
        return self._get(id, None)

    def _rename(self, id, body):
        self.change(id, title=body["title"])
        return self._get(id, None)

    def _send(self, id, body):
        if not (body.get("input") and body.get("mode")):
            return refusal(400, "invalid_request")
        if self.is_archived(id):
            return refusal(409, "thread_not_writable", "Thread is archived")
        self.change(id, status="active")
        return {"ok": True, "delivery": "sent"}

    def _archive(self, id, _):
        family = [id]
        for member in family:
            self.change(member, archivedAt=days_ago(0))
            family += [
                thread["id"]
                for thread in self.threads.values()
                if member in (thread["parentThreadId"], thread["lifecycleOwnerThreadId"])
                or (thread["sourceThreadId"] == member and thread["visibility"] == "hidden")
            ]
        return {"ok": True, "archivedThreadIds": family}

    def _unarchive(self, id, _):
        self.change(id, archivedAt=None)
        return {"ok": True}

    async def _socket(self, peer):
        if not self.has_socket:
            return await peer.close()
        await peer.accept()
        subscriber = asyncio.get_running_loop(), peer
        with suppress(WebSocketDisconnect):
            while True:
                match await peer.receive_json():
                    case {"type": "ping"}:
                        await peer.send_json({"type": "pong"})
                    case {"type": "subscribe", "target": {"kind": "thread-list"}}:
                        self._subscribers.add(subscriber)
                    case {"type": "subscribe", "target": {"kind": "project-list"}}:
                        pass
                    case _:
                        await peer.close(1008)
                        break
        return self._subscribers.discard(subscriber)
