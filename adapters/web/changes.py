"""The routes of the Changes tab. Its script fetches the files, and each one's lines when in view."""

from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.responses import HTMLResponse

from adapters.web import hunks, templating
from bus.base import patches
from bus.base.patches import ChangedFile, Span
from bus.core.caller import Caller
from bus.errors import BusError
from bus.work import diffs

MOST_FILES = 3000
MOST_OPEN = 100  # with more files than this, all start folded
LARGE = 1000  # changed lines, for a file to start folded
PAGE = 2000  # lines
WHOLE_FILE = 2**16  # bytes, up to which the unchanged lines come too
MOST_BYTES = 2**25  # of one file's patch
GENERATED = ".lock", "-lock.json", "-lock.yaml", "go.sum", ".min.js", ".min.css", ".map"

ObjectId = Annotated[str, Query(pattern=r"^[0-9a-f]{40,64}$")]


def routes(caller: Caller) -> APIRouter:
    router = APIRouter()

    @router.get("/changes")
    def files(card: str, since: diffs.Since | None = None) -> Response:
        try:
            found = caller.block(diffs.diff, card, since=since)
        except BusError as error:
            return HTMLResponse(templating.render("changes.html", {"diff": None, "error": error}))
        few = len(found.files) <= MOST_OPEN
        listed = [(_key(one), one, few and not _is_large(one)) for one in found.files[:MOST_FILES]]
        values = {"diff": found, "since": since, "listed": listed, "few": few}
        return HTMLResponse(templating.render("changes.html", values))

    @router.get("/changes/lines")
    def lines(
        card: str,
        start: ObjectId,
        head: ObjectId,
        path: str,
        blob: ObjectId,
        skip: Annotated[int, Query(ge=0, le=MOST_BYTES)] = 0,
    ) -> Response:
        from adapters.web.highlighting import highlight  # an idle daemon need not hold Pygments

        span = Span(Path(caller(diffs.find, card).row.repository), start, head)
        patch = _patch(span, path, blob)
        page = list(islice(rest := hunks.parse(patch), skip, skip + PAGE))
        highlight(path, page)
        values = {
            "card": card,
            "stretches": hunks.fold(page),
            "next": next(rest, None) and skip + PAGE,
            "cut": len(patch) == MOST_BYTES,
        }
        return HTMLResponse(templating.render("changed_lines.html", values))

    return router


def _patch(span: Span, path: str, blob: str) -> bytes:
    # The blob tells a file from a folder that has taken its name.
    names, only = patches.names_for(span, path), f"--find-object={blob}"
    whole = patches.patch(span, names, WHOLE_FILE, only, f"--unified={PAGE}")
    fits = len(whole) < WHOLE_FILE and whole.count(b"\n") < PAGE
    return whole if fits else patches.patch(span, names, MOST_BYTES, only)


def _key(file: ChangedFile) -> str:
    """Name a file's element. It is kept through a live update only if the file is the same."""
    facts = file.path, file.old_path, file.old_blob, file.blob
    return f"file-{sha256(repr(facts).encode()).hexdigest()[:16]}"


def _is_large(file: ChangedFile) -> bool:
    return file.added + file.removed > LARGE or file.path.endswith(GENERATED)
