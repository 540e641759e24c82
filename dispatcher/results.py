"""Turn a finished process's exit status and output into the run's result."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bus.base.agents import PROGRAMS
from bus.base.states import Outcome
from bus.core.agent_sessions import Usage
from bus.queue.runs import Result
from bus.settings.bots import AgentOptions
from bus.work.assignments import Assignment
from dispatcher.agents import AGENTS
from dispatcher.agents.events import Ended
from dispatcher.process import Process
from dispatcher.talk import Talk

RATE_LIMITED = 75  # EX_TEMPFAIL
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


def of_one_shot(job: Assignment, process: Process, status: int | None) -> Result:
    """Read an agent's result. If `status` is None it was interrupted, and only the usage counts."""
    stdout = process.stdout.read_text("utf-8", "replace")
    stderr = process.stderr.read_text("utf-8", "replace") if process.stderr.exists() else ""
    report = AGENTS[str(job.agent)].report(process.folder, status, stdout, stderr)
    counts = {name: getattr(report, name) for name in ("input_tokens", "output_tokens", "cost_usd")}
    usage = Usage(report.session, counts, report.running_totals)
    text = report.text.encode(errors="replace")  # JSON can carry half of a surrogate pair
    if len(text) > job.limits.max_message_bytes:
        return Result(Outcome.UNUSABLE, "The answer is over limits.max_message_bytes", usage)
    notice = " ".join(_denials(job, report.denied_tools))
    return Result(Outcome(report.outcome), text.decode(), usage, review=bool(notice), notice=notice)


def of_agent(job: Assignment, talk: Talk, ended: Ended) -> Result:
    usage = usage_of(talk)
    text = ended.text.encode(errors="replace")  # JSON can carry half of a surrogate pair
    if len(text) > job.limits.max_message_bytes:
        return Result(Outcome.UNUSABLE, "The answer is over limits.max_message_bytes", usage)
    notice = " ".join(_denials(job, (request.tool for request in talk.denied)))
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


def verify_failure(process: Process, status: int) -> str:
    output = "\n".join(filter(None, (tail(process.stdout), tail(process.stderr))))
    return f"verify exited with status {status}:\n{output}"


def tail(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - TAIL))
        return stream.read(TAIL).decode(errors="replace").strip()


def _denials(job: Assignment, tools: Iterable[str]) -> Iterator[str]:
    for tool in sorted(set(tools)):
        if job.read_only and tool in PROGRAMS[str(job.agent)].writing_tools:
            yield f"[{job.bot} was denied {tool}, as a {job.stage} run may only read.]"
        else:
            yield f"[{job.bot} was denied {tool}. To allow it, see {_setting_for(job, tool)}.]"


def _setting_for(job: Assignment, tool: str) -> str:
    bot = f"bots.{job.bot}"
    if elsewhere := PROGRAMS[str(job.agent)].permissions_in:
        return elsewhere.format(bot=bot)
    places: dict[str, AgentOptions] = {bot: job.settings}
    if job.stage_settings:
        places = {f"the board's stages.{job.stage}": job.stage_settings} | places
    allowing = next((where for where, place in places.items() if place.allowed_tools), bot)
    # Denying beats allowing, and a rule such as "Bash(rm *)" may be what denied "Bash".
    denying = [
        f"{where}.denied_tools"
        for where, place in places.items()
        if any(tool in (rule, rule.partition("(")[0]) for rule in place.denied_tools)
    ]
    return " and ".join([*denying, f"{allowing}.allowed_tools"])
