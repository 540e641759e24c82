"""Check JSON Schemas, and answers against them.

A `pattern` or a nest of `anyOf` can run for ever, and a thread cannot be stopped. So jsonschema
runs in a child process with a limit on its CPU time, which is kept for the next check.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bus.base import json_text
from bus.errors import BusError, Invalid

MAX_BYTES = 64 * 2**10  # it must fit in an environment variable
MAX_DEPTH = 64
SECONDS = 2.0  # of CPU time for one check, and as much again for each MB of the answer

_idle: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)  # by pid, for a fork's sake


class Fit(NamedTuple):
    json: str  # the answer without its fence, or any text around that
    fault: str | None


def to_text(schema: Mapping[str, Any]) -> str:
    """Return a schema as it is stored. Raises Invalid if it is too large, or is not JSON."""
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"The schema is not JSON: {error}.") from None
    if size > MAX_BYTES:
        raise Invalid(f"The schema is {size:,} bytes; the most is {MAX_BYTES:,}.")
    if _is_deeper(schema, MAX_DEPTH):
        raise Invalid(f"The schema is nested more than {MAX_DEPTH} deep.")
    return text


@lru_cache(maxsize=64)
def fault_in(schema: str) -> str | None:
    """Return why a schema cannot be used, if it cannot."""
    fault = _check(schema, None)
    return fault and f"The schema is not valid: {fault}."


def fit(schema: str, answer: str) -> Fit:
    """Find the JSON in an answer, and check it against a schema."""
    fault = _check(schema, text := json_text.extract(answer))
    return Fit(text, fault and f"The answer does not fit its JSON Schema: {fault}.")


def _is_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not depth or any(_is_deeper(one, depth - 1) for one in inner)


def _check(schema: str, answer: str | None) -> str | None:
    seconds = SECONDS * (1 + len(answer or "") / 2**20)
    request = f"{json.dumps([schema, answer, seconds])}\n".encode()
    while True:
        checker = _take_checker()
        assert checker.stdin
        assert checker.stdout
        with suppress(BrokenPipeError):
            checker.stdin.write(request)
            checker.stdin.flush()
        if line := checker.stdout.readline():
            _idle[os.getpid()].append(checker)
            return json.loads(line)  # type: ignore[no-any-return]
        checker.communicate()
        if checker.returncode == -signal.SIGPROF:
            return f"checking it took over {seconds:.0f} seconds"
        if checker.returncode != -signal.SIGALRM:  # which ends one that has been idle
            raise BusError(f"The schema checker exited with status {checker.returncode}.")


def _take_checker() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        return _idle[os.getpid()].pop()
    return subprocess.Popen(
        [sys.executable, "-m", "bus.base.schema_checker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],  # so that it imports this installation
        start_new_session=True,  # out of reach of Ctrl-C
    )


@atexit.register
def _end_checkers() -> None:
    for checker in _idle.pop(os.getpid(), ()):
        checker.kill()
        checker.communicate()
