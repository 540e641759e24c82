"""The A2A SDK's stock server, with an agent that does as its message says."""

import asyncio
import socket
import threading

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Message, Part, Role, Task, TaskState
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

DESCRIPTION = "Books trips"


class Executor(AgentExecutor):
    """Echoes its parts, unless the text is one of the words in `execute`."""

    def __init__(self):
        self.messages, self.cancelled = [], []
        self.go = threading.Event()
        self.script = []  # answers to give in place of the echo

    async def execute(self, context, queue):
        message, ids = context.message, (context.task_id, context.context_id)
        self.messages.append(message)
        word, task = message.parts[0].text, TaskUpdater(queue, *ids)
        if word == "bare":
            said = Message(message_id="m", role=Role.ROLE_AGENT, parts=[Part(text="no task")])
            said.context_id = context.context_id
            return await queue.enqueue_event(said)
        if not context.current_task:
            status = {"state": TaskState.TASK_STATE_SUBMITTED}
            await queue.enqueue_event(Task(id=ids[0], context_id=ids[1], status=status))

        def saying(text):
            return task.new_agent_message([Part(text=text)])

        await task.start_work(saying("Looking"))
        while word == "slow" and not self.go.is_set():
            await asyncio.sleep(0.01)
        if word in ("ask", "again"):
            await task.add_artifact([Part(text=f"after {word}")])
            return await task.requires_input(saying("Which city?"))
        if word in ("failed", "reject"):
            return await getattr(task, word)(saying("No seats"))
        if word == "closing":
            return await task.complete(saying("last words"))
        if word == "pieces":
            for number, piece in enumerate(("Hel", "lo", " there")):
                await task.add_artifact([Part(text=piece)], "one", append=bool(number))
        else:
            await task.add_artifact(self.script.pop(0) if self.script else [*message.parts])
        return await task.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class Agent(Executor):
    """Set `token` to require one, and `intercept` to answer a request in the server's place."""

    def __init__(self, binding="JSONRPC", version="1.0", streaming=True):
        super().__init__()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = self.advertised = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.token = self.intercept = None
        self.requests = []
        self._binding, self._version = binding, version
        self._card = AgentCard(
            name="travel", description=DESCRIPTION, capabilities={"streaming": streaming}
        )
        self.forget()
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_graceful_shutdown=0,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],))

    def forget(self):
        """Start over with no tasks, as a restarted agent does."""
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self._card)
        old = {"enable_v0_3_compat": self._version == "0.3"}
        routes = (
            create_jsonrpc_routes(handler, "/rpc", **old)
            if self._binding == "JSONRPC"
            else create_rest_routes(handler, path_prefix="/rpc", **old)
        )
        self._app = Starlette(routes=[Route("/.well-known/agent-card.json", self._show), *routes])

    async def _show(self, _):
        url, binding = f"{self.advertised}/rpc", self._binding
        if self._version == "0.3":
            where = {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
        else:
            interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
            where = {"supportedInterfaces": [interface]}
        return JSONResponse(MessageToDict(self._card) | where)

    async def _serve(self, scope, receive, send):
        self.requests.append(request := Request(scope))
        app = self.intercept and self.intercept(request)
        is_known = request.headers.get("authorization") == f"Bearer {self.token}"
        if self.token and not is_known and request.url.path.startswith("/rpc"):
            app = Response(status_code=401)
        await (app or self._app)(scope, receive, send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.go.set()
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
