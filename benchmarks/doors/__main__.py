"""Prints a table of medians. Words on the command line choose rows, as in `... doors mcp board`."""

import statistics
import sys
import traceback

from benchmarks.doors import rows, scene, teams
from bus.base.times import countdown

MOST_ROUNDS = 15
ENOUGH = 0.5  # seconds, after which a figure gets no more than three rounds


def median(row, where):
    if row.once:
        return row.measure(where)
    row.measure(where)  # the first call loads code and opens connections
    figures, left = [], countdown(ENOUGH)
    while len(figures) < 3 or (len(figures) < MOST_ROUNDS and left() > 0):
        figures.append(row.measure(where))
    return statistics.median(figures)


def milliseconds(seconds):
    return f"{seconds * 1000:,.{int(seconds < 0.01)}f}"


def main(words):
    chosen = [
        row
        for row in (*rows.ALL, *teams.ALL)
        if all(word.lower() in f"{row.interface} {row.work}".lower() for word in words)
    ]
    failed = False
    print("| Interface | Work (small / large) | Small, ms | Large, ms |\n|---|---|--:|--:|")
    with scene.serving(scene.SMALL) as small, scene.serving(scene.LARGE) as large:
        for row in chosen:
            try:
                figures = [milliseconds(median(row, where)) for where in (small, large)]
            except Exception:
                traceback.print_exc()
                failed, figures = True, ["failed", "failed"]
            print("|", " | ".join([row.interface, row.work, *figures]), "|", flush=True)
    return failed


sys.exit(main(sys.argv[1:]))
