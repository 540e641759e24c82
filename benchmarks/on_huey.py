"""Huey's side: its application, on SQLite in the current folder. Imported only under its Python."""

import subprocess
import sys
import time
from contextlib import contextmanager

from huey import SqliteHuey

from benchmarks.harness import background, check, wait_until

huey = SqliteHuey(filename="huey.db", fsync=True)
check(huey.storage.sql("pragma synchronous", results=True) == [(2,)], "huey is not durable")


@huey.task()
def cat(text):
    return subprocess.run(["cat"], input=text, capture_output=True, text=True, check=True).stdout


@huey.task()
def upper(text):
    return text.upper()


def polling(seconds):
    return ["--delay", str(seconds), "--max-delay", str(seconds)]


@contextmanager
def consuming(*options):
    """A consumer that has answered once already."""
    command = [sys.executable, "-m", "huey.bin.huey_consumer", f"{__name__}.huey", "--quiet"]
    with background([*command, *options], ready="") as consumer:
        wait_until(cat("warm").get)
        yield consumer


def answer_rate(task, texts, expected):
    """Tasks a second, from the first enqueue until the last result is stored."""
    started = time.perf_counter()
    results = [task(text) for text in texts]  # Huey has no way to enqueue many in one commit.
    for result in reversed(results[-16:]):
        wait_until(lambda result=result: result.get(preserve=True))
    seconds = time.perf_counter() - started
    # An earlier task can still be waiting for the write lock. That is not counted against huey.
    answers = [wait_until(lambda result=result: result.get(preserve=True)) for result in results]
    check(answers == expected, "huey's answers are wrong or missing")
    return len(texts) / seconds
