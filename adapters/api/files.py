"""The routes that stream a file's bytes in and out."""

from functools import partial
from urllib.parse import quote

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from bus.core import file_store
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Invalid
from bus.store.engine import Store
from bus.work import files

# A browser may be told these types, as none of them can run a script.
PICTURES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"})
_BYTES = "application/octet-stream"
_CONTENT = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}


def add_routes(app: FastAPI, store: Store, prefix: str) -> None:
    @app.post(
        f"{prefix}/upload",
        operation_id="upload",
        tags=["files"],
        openapi_extra={"requestBody": _CONTENT},
    )
    async def upload(request: Request, name: str) -> File:
        """Store the request's body as a file. Attach it by its id within a day."""
        size = int(request.headers.get("content-length", 0))
        upload = file_store.Upload(Caller(store, request.state.actor), name, size)
        try:
            async for data in request.stream():
                if upload.add(data):
                    await to_thread.run_sync(upload.flush)
        except ClientDisconnect:
            raise Invalid("The upload was cut short.") from None
        return await to_thread.run_sync(partial(upload.flush, last=True))

    @app.get(
        f"{prefix}/download/{{id}}",
        operation_id="download",
        tags=["files"],
        response_class=Response,
        responses={200: _CONTENT},
    )
    async def download(request: Request, id: str) -> Response:
        """Return a file's bytes."""
        return await response(Caller(store, request.state.actor), id)


async def response(caller: Caller, id: str, *, show_pictures: bool = False) -> Response:
    """Stream a file so that no browser runs it as a page of this site."""
    file = await caller.soon(files.file, id)
    kind = file.media_type if file.media_type in PICTURES else _BYTES
    how = "inline" if show_pictures and kind in PICTURES else "attachment"
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"{how}; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(file_store.read(caller, file), headers=headers, media_type=kind)
