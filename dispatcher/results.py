"""Turn a finished process's exit status and output into the run's result."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bus.base import tool_rules
from bus.base.permissions import PermissionRequest
from bus.base.states import Outcome
from bus.base.text import one_line, uncoloured
from bus.core.agent_sessions import Usage
from bus.queue.runs import Result
from bus.settings.bots import AgentOptions
from bus.work.assignments import Assignment
from dispatcher.agents.events import Ended
from dispatcher.process import Process
from dispatcher.talk import Talk

RATE_LIMITED = 75  # EX_TEMPFAIL
MOST_DENIALS = 10  # that a notice names
TAIL = 4000  # bytes of output that go into an error

_SESSION_IN_STDOUT = re.compile(r'^\{"type":.*?"(?:session|thread)_id":"([\w-]+)"', re.MULTILINE)
_SESSION_IN_STDERR = re.compile(r"^session_id: (\S+)", re.MULTILINE)


def output_limits(job: Assignment, *, answers: bool) -> dict[str, tuple[str, int]]:
    """Return, for each stream, the name of the setting that limits it and its value in bytes."""
    log = "max_log_bytes", job.limits.max_log_bytes
    answer = "max_message_bytes", job.limits.max_message_bytes
    return {"stdout": answer if answers else log, "stderr": log}


def overflow(process: Process, limits: dict[str, tuple[str, int]]) -> str | None:
    """Return an error if the output is over a limit. A final newline is not counted."""
    for stream, (setting, limit) in limits.items():
        with suppress(FileNotFoundError):  # it printed nothing there
            if (process.folder / stream).stat().st_size > limit + 1:
                return f"The worker printed over {limit:,} bytes to {stream} (limits.{setting})"
    return None


def of_command(job: Assignment, process: Process, status: int) -> Result:
    if status:
        outcome = Outcome.RATE_LIMITED if status == RATE_LIMITED else Outcome.FAILED
        output = tail(process.stderr) or tail(process.stdout)
        why = f"The worker exited with status {status}"
        return Result(outcome, f"{why}: {output}" if output else why)
    try:
        return Result(Outcome.ANSWERED, process.stdout.read_bytes().decode().removesuffix("\n"))
    except UnicodeDecodeError as error:
        why = f"The worker's output is not valid UTF-8 (at byte {error.start})"
        return Result(Outcome.UNUSABLE, why)


def of_agent(job: Assignment, talk: Talk, ended: Ended) -> Result:
    usage = usage_of(talk)
    text = ended.text.encode(errors="replace")  # JSON can carry half of a surrogate pair
    if len(text) > job.limits.max_message_bytes:
        return Result(Outcome.UNUSABLE, "The answer is over limits.max_message_bytes", usage)
    notice = _notice(job, talk.denied)
    return Result(Outcome(ended.outcome), text.decode(), usage, review=bool(notice), notice=notice)


def usage_of(talk: Talk) -> Usage:
    figures = talk.used._asdict()
    running_totals = figures.pop("running_totals")
    return Usage(talk.session, figures, running_totals)


def of_earlier_release(process: Process) -> Result:
    """Put back a run of release 0.1.0, whose agent is then asked for its answer in its session."""
    files = process.stdout, process.stderr, process.folder / "session"
    stdout, stderr, saved = (
        one.read_text("utf-8", "replace") if one.exists() else "" for one in files
    )
    named = _SESSION_IN_STDOUT.search(stdout) or _SESSION_IN_STDERR.search(stderr)
    figures = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}
    usage = Usage(named[1] if named else saved or None, figures)
    return Result(Outcome.RELEASED, "An earlier release started it", usage)


def command_failure(name: str, process: Process, status: int) -> str:
    output = "\n".join(filter(None, (tail(process.stdout), tail(process.stderr))))
    return f"{name} exited with status {status}:\n{output}"


def tail(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - TAIL))
        return uncoloured(stream.read(TAIL).decode(errors="replace")).strip()


def _notice(job: Assignment, denied: Iterable[PermissionRequest]) -> str:
    notices = list(dict.fromkeys(_denial(job, request) for request in denied))
    more = len(notices) - MOST_DENIALS
    return " ".join(notices[:MOST_DENIALS]) + (f" [And {more:,} more.]" if more > 0 else "")


def _denial(job: Assignment, request: PermissionRequest) -> str:
    targets = ", ".join(request.targets)
    what = one_line(f"{request.tool}: {targets}" if targets else request.tool, 300)
    if job.read_only and request.kind == "edit":
        return f"[{job.bot} was denied {what}, as a {job.stage} run may only read.]"
    return f"[{job.bot} was denied {what}. To allow it, see {_setting_for(job, request)}.]"


def _setting_for(job: Assignment, request: PermissionRequest) -> str:
    bot = f"bots.{job.bot}"
    places: dict[str, AgentOptions] = {bot: job.settings}
    if job.stage_settings:
        places = {f"the board's stages.{job.stage}": job.stage_settings} | places
    allowing = next((where for where, place in places.items() if place.allowed_tools), bot)
    # Denying beats allowing, so name any list that has a rule for the same tool.
    denying = [
        f"{where}.denied_tools"
        for where, place in places.items()
        if tool_rules.patterns_for(place.denied_tools, request)
    ]
    return " and ".join([*denying, f"{allowing}.allowed_tools"])
