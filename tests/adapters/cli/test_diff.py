import os
import pty
from contextlib import suppress
from random import Random

import pytest

from bus.work import messages
from tests.changed_branch import Branch
from tests.staged_board import git

NAMES = ["a", "a b", 'q"uote', "tab\t", "new\nline", "-dash", "*", "é/深", b"caf\xe9", "\x1b[31m"]
PARTS = [b"text\n", b"crlf\r\n", b"\r", b"caf\xe9\n", b"\n", b"--- a\n", b"\xef\xbb\xbf", b"end"]


@pytest.fixture
def task(rig):
    return rig.configure("[bots.coder]\n").person(messages.send, "coder", "Rhyme").task


@pytest.mark.parametrize("seed", range(3))
def test_the_piped_patch_turns_the_base_into_the_branch(rig, task, seed):
    random = Random(seed)

    def files():
        parts = (PARTS + [b"\0\xff"] * (random.random() < 0.3) for _ in range(7))
        texts = (b"".join(random.choices(some, k=random.randrange(30))) for some in parts)
        return dict(zip(random.sample(NAMES, 7), texts, strict=True))

    work = Branch(rig, task, before := files())
    (work.root / "README.md").unlink()
    (work.root / "README.md").symlink_to("moved")
    (work.root / "poem.txt").rename(work.root / "moved").chmod(0o755)
    work.commit({next(iter(before)): None} | files() | {"logo": random.randbytes(999) + b"\0"})
    (rig.folder / "patch").write_bytes(rig.run("diff", task, input=b"").stdout)
    git(work.app, "apply", "--index", "--whitespace=nowarn", rig.folder / "patch")
    assert git(work.app, "write-tree") == git(work.root, "rev-parse", "HEAD^{tree}")


def test_a_terminal_gets_colour_and_none_of_the_files_controls(rig, task):
    Branch(rig, task).commit({"\u202ename": "\x1b]0;title\x07 \x9b crlf\r\n"})
    ours, theirs = pty.openpty()
    child = rig.start("diff", task, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while part := terminal.read(4096):
            shown += part
    assert child.wait() == 0
    assert b"\x1b[32m+<U+001B>]0;title<U+0007> <U+009B> crlf<U+000D>\x1b[0m" in shown
    assert b"b/<U+202E>name" in shown


def test_stat_json_one_path_and_since_a_review(rig, task):
    work = Branch(rig, task)
    work.commit({"a": "1\n2\n", "new\nline": b"\0"})
    assert rig.run("diff", task, "--stat", "--reviewed").stdout.splitlines() == [
        "added            +2 -0  a",
        "added           binary  new<U+000A>line",
        "2 files, +2 -0",
    ]
    assert rig.run("diff", task, "--since", "REVIEW").stderr == "t1 has no new changes.\n"
    work.commit({"a": "1\n3\n"})
    found = rig.json("diff", task, "a", "--since", "review")
    assert [file["path"] for file in found["files"]] == ["a"]
    assert found["patch"].endswith(" 1\n-2\n+3\n")
