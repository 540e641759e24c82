"""Attach the files that an agent's answer names in lines like `MEDIA:/path/report.csv`, as Hermes does."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bus.base import markdown, own_folders
from bus.base.agents import PROGRAMS
from bus.base.text import one_line
from bus.core import file_store
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Forbidden, Invalid
from bus.queue.runs import Result
from bus.work import run_files
from bus.work.assignments import Assignment

_LINE = re.compile(r"""(?i) {0,3}[`"']?MEDIA:[ \t]*[`"']?(~?/[^\0\n]{1,4096}?)[`"']?\s*\Z""")
_HINT = re.compile(r"(?m)^\[\[(audio_as_voice|as_document)\]\]\s*?$\n?")  # for Hermes's own chats


def attach(
    caller: Caller, job: Assignment, result: Result, cwd: Path, env: Mapping[str, str]
) -> Result:
    """Return the answer without those lines. A notice names each file that was not attached."""
    text, paths = split(result.text)
    if not paths:
        return result
    home = caller.store.home
    given, out = job.folders(home)
    folders = [cwd, given, out, *PROGRAMS[str(job.agent)].media(env, job.settings.profile)]
    files, left_out = [], []
    for path in paths[: job.limits.max_files]:
        try:
            if not Path(path).is_relative_to(out):  # all of that is attached anyway
                files.append(_store(caller, _expand(path, env), folders))
        except Forbidden:
            left_out.append(f"{one_line(path, 200)} (outside the agent's own folders)")
        except (Invalid, OSError) as error:
            left_out.append(f"{one_line(path, 200)} ({getattr(error, 'strerror', error)})")
    if more := paths[job.limits.max_files :]:
        left_out.append(f"{len(more):,} more (limits.max_files)")
    try:
        caller(run_files.attach, job.token, files)
    except Invalid as error:  # with those that its tools attached, they are too many
        left_out.append(f"the files in its MEDIA: lines ({error})")
    if not left_out:
        return replace(result, text=text)
    notice = f"{result.notice} [Not attached: {', '.join(left_out)}.]".strip()
    return replace(result, text=text, review=True, notice=notice)


def split(answer: str) -> tuple[str, list[str]]:
    """Return an answer's other text, and each path that it names outside code blocks."""
    parts = [*markdown.split(answer, _LINE)]
    if len(parts) == 1:
        return answer, []
    text = _HINT.sub("", "".join(part.body for part in parts)).strip()
    return text, [*dict.fromkeys(part.title for part in parts[1:])]


def _expand(path: str, env: Mapping[str, str]) -> str:
    return env.get("HOME", "~") + path[1:] if path.startswith("~") else path


def _store(caller: Caller, path: str, folders: list[Path]) -> File:
    with own_folders.open_within(path, folders, caller.store.home.path) as stream:
        found = os.fstat(stream.fileno())
        if not stat.S_ISREG(found.st_mode):
            raise Invalid("not a regular file")
        blocks = iter(partial(stream.read, file_store.BATCH_BYTES), b"")
        return file_store.store(caller, Path(path).name, blocks, found.st_size)
