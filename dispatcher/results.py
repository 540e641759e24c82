"""From what a finished process left behind to the run's result."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bus.dispatch import Assignment
from bus.runs import Result
from bus.sessions import Usage
from bus.settings.bots import Steering
from bus.settings.services import Limits
from bus.states import Outcome, Stage
from dispatcher.agents import AGENTS, WRITING_TOOLS
from dispatcher.process import Process

RATE_LIMITED = 75  # EX_TEMPFAIL
TAIL = 4000  # bytes of output that go into an error
INTERRUPTED = "The worker was interrupted before it finished"

_ALLOWED_BY = {"codex": "{bot}.args or its profile", "hermes": "approvals in its config.yaml"}


def flood(job: Assignment, process: Process, limits: Limits) -> str | None:
    """Why the output is too much, if it is. An agent's stdout is a log, and not its answer."""
    answer_limit = (
        "max_log_bytes" if job.agent or process.folder.name == "verify" else "max_message_bytes"
    )
    for file, setting in ((process.stdout, answer_limit), (process.stderr, "max_log_bytes")):
        limit = getattr(limits, setting)
        with suppress(FileNotFoundError):  # it has not started yet
            if file.stat().st_size > limit + 1:
                return f"The worker printed over {limit:,} bytes to {file.name} (limits.{setting})"
    return None


def of_command(process: Process, status: int | None) -> Result:
    if status is None:
        return Result(Outcome.INTERRUPTED, INTERRUPTED)
    if status:
        outcome = Outcome.RATE_LIMITED if status == RATE_LIMITED else Outcome.FAILED
        said = tail(process.stderr) or tail(process.stdout)
        return Result(outcome, f"The worker exited with status {status}" + f": {said}" * bool(said))
    try:
        return Result(Outcome.ANSWERED, process.stdout.read_bytes().decode().removesuffix("\n"))
    except UnicodeDecodeError as error:
        return Result(
            Outcome.UNUSABLE, f"The worker's output is not valid UTF-8 (at byte {error.start})"
        )


def of_agent(job: Assignment, process: Process, status: int | None, limits: Limits) -> Result:
    stdout, stderr = (
        file.read_text("utf-8", "replace") for file in (process.stdout, process.stderr)
    )
    report = AGENTS[str(job.agent)].report(process.folder, status, stdout, stderr)
    figures = {
        name: getattr(report, name) for name in ("input_tokens", "output_tokens", "cost_usd")
    }
    usage = Usage(report.session, figures, report.running_totals)
    if status is None:
        return Result(Outcome.INTERRUPTED, INTERRUPTED, usage)
    text = report.text.encode(errors="replace")  # JSON can carry half of a surrogate pair
    if len(text) > limits.max_message_bytes:
        return Result(Outcome.UNUSABLE, "The answer is over limits.max_message_bytes", usage)
    notice = " ".join(_denials(job, report.denied_tools))
    return Result(Outcome(report.outcome), text.decode(), usage, review=bool(notice), notice=notice)


def of_verify(process: Process, status: int | None) -> Result | None:
    """None if it passed."""
    if status is None:
        return Result(Outcome.INTERRUPTED, INTERRUPTED)
    said = "\n".join(filter(None, (tail(process.stdout), tail(process.stderr))))
    return (
        Result(Outcome.UNVERIFIED, f"verify exited with status {status}:\n{said}")
        if status
        else None
    )


def tail(file: Path) -> str:
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - TAIL))
        return stream.read(TAIL).decode(errors="replace").strip()


def _denials(job: Assignment, tools: Iterable[str]) -> Iterator[str]:
    reads_only = job.stage in (Stage.REFINE, Stage.SPLIT)
    for tool in sorted(set(tools)):
        if reads_only and tool in WRITING_TOOLS.get(str(job.agent), ()):
            yield f"[{job.bot} was denied {tool}, as a {job.stage} run may only read.]"
        else:
            yield f"[{job.bot} was denied {tool}. To allow it, see {_setting_for(job, tool)}.]"


def _setting_for(job: Assignment, tool: str) -> str:
    bot = f"bots.{job.bot}"
    if elsewhere := _ALLOWED_BY.get(str(job.agent)):
        return elsewhere.format(bot=bot)
    places: dict[str, Steering] = {bot: job.settings}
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
