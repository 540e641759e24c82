"""`bus diff` and the board's Changes tab with 2,000 changed files, against `git diff`."""

import json
import re
from urllib.request import Request, urlopen

from benchmarks import on_crossbus, project
from benchmarks.harness import check, medians, scratch, timed
from benchmarks.results import Result

FILES = 2000
PEER = "`git diff`, plus the start of `bus`"
SETTINGS = """
[bots.coder]
command = ["sh"]
cwd = "{app}"
worktree = true
"""


def measure():
    with scratch() as folder:
        project.make(app := folder / "app", FILES)
        home = on_crossbus.make_home(folder, SETTINGS.format(app=app))
        with on_crossbus.serving(home):
            on_crossbus.command(home, "ask", "coder", "sed -i '0~50s/+/-/' */*.py; echo Done; exit")
            branch = json.loads(on_crossbus.command(home, "diff", "t1", "--json")[1])["branch"]
            link = on_crossbus.command(home, "open", "--print")[1]
            token = {"Authorization": f"Bearer {(home / 'web.token').read_text().strip()}"}
            tab = Request(f"{link.partition('#')[0]}changes?card=t1", headers=token)

            def page():
                with urlopen(tab) as answer:
                    return answer.read().decode()

            def listing(read, pattern):
                seconds, text = timed(read)
                check(len(re.findall(pattern, text)) == FILES, "files are missing from a diff")
                return seconds * 1000

            command, board, bare, start = medians(
                lambda: listing(lambda: on_crossbus.command(home, "diff", "t1")[1], "diff --git"),
                lambda: listing(page, "<details"),
                lambda: listing(lambda: project.git(app, "diff", f"main...{branch}"), "diff --git"),
                lambda: on_crossbus.command(home, "diff", "--help")[0],
                rounds=11,
            )
    # The target is twice `git diff`, plus one start.
    target = (bare + start) / (2 * bare + start)
    yield Result("`bus diff`, 2,000 files", "ms", command, PEER, bare + start, at_least=target)
    yield Result("The Changes tab, 2,000 files", "ms", board, "`git diff`", bare, at_least=0.5)
