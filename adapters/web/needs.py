"""The page of what needs a person, and the route that replays dead letters."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from starlette.responses import HTMLResponse

from adapters.web import templating, views
from bus.admin import needs
from bus.admin.needs import Need
from bus.admin.status import status
from bus.base.operation import reading
from bus.base.status_text import NEED_NAMES
from bus.board import task_views
from bus.core import deliveries, lookup
from bus.core.caller import Caller
from bus.errors import Refused
from bus.store.transaction import Tx

LISTED = 100


def routes(caller: Caller) -> APIRouter:
    router = APIRouter()

    @router.get("/needs")
    def page(request: Request) -> Response:
        values = caller(_page, dict(request.query_params))
        values["file_url"] = request.state.file_url
        return HTMLResponse(templating.render("needs.html", values))

    @router.post("/replay")
    async def replay(id: Annotated[int | None, Body(embed=True)] = None) -> dict[str, str]:
        ids = [one.id for one in await caller.soon(deliveries.replay, id)]
        result = await caller.ablock(deliveries.await_replay, ids)
        if result.failed:
            raise Refused(result.summary)
        return {"notice": result.summary}

    return router


@reading
def _page(tx: Tx, query: Mapping[str, str]) -> dict[str, Any]:
    report = status(tx)
    kinds: list[Any] = [kind for kind in report.needs_you.kinds if kind == query.get("kind")]
    items = needs.needs_you(tx, LISTED, kinds).items
    current = _current(items, query.get("item", ""))
    task = lookup.task(tx, current.task) if current and current.task else None
    return {
        "report": report,
        "query": query,
        "names": NEED_NAMES,
        "kind": kinds[0] if kinds else None,
        "items": items,
        "current": current,
        "card": task and task_views.recent_view(tx, task.id),
        "hues": views.hues(tx),
        "plannotator": tx.settings.plannotator.enabled and not tx.actor.teammate,
    }


def _current(items: list[Need], wanted: str) -> Need | None:
    """Return the item with that id or, if it has been dealt with, the one that came after it."""
    since = 0.0
    with suppress(ValueError):
        since = (float(wanted.rpartition("-")[2]) - 1) / 1000  # an id ends in milliseconds
    same = [one for one in items if one.id == wanted]
    return next(iter(same or [one for one in items if one.since >= since] or items), None)
