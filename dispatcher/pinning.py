"""Save and load the settings that a run started with, for the daemon that adopts it."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from bus.work.assignments import Assignment

_PINNED = ("settings", "board", "limits")


def dump(job: Assignment) -> str:
    sections: dict[str, BaseModel] = {name: getattr(job, name) for name in _PINNED}
    members = (
        f'"{name}": {section.model_dump_json(exclude_unset=True, by_alias=True)}'
        for name, section in sections.items()
    )
    return f"{{{', '.join(members)}}}"


def load(job: Assignment, folder: Path) -> Assignment | None:
    """Return the job with the settings that it started with, or None if they were not saved."""
    try:
        saved = json.loads((folder / "settings").read_bytes())
        pinned = {name: getattr(job, name).model_validate(saved[name]) for name in _PINNED}
    except (FileNotFoundError, ValueError):
        return None
    return replace(job, **pinned)
