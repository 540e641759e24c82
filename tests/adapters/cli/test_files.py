"""Files from the command line, through real workers and back."""

import json
import os
from random import Random

import pytest

from bus.core import file_store, tokens
from bus.store.models import FILE
from tests.adapters.web.serving import Site

CONTENT = Random(1).randbytes(2 * file_store.BATCH_BYTES + 1)


def bots(rig, settings="", **scripts):
    tables = (
        f"[bots.{name}]\ncommand = {json.dumps(['sh', '-c', script])}\nretry_delay = 0"
        for name, script in scripts.items()
    )
    rig.configure("\n".join([settings, "[bots.alice]\n[bots.bob]", *tables]))


def tree(folder):
    return {
        str(one.relative_to(folder)): one.read_bytes() for one in folder.rglob("*") if one.is_file()
    }


def names(files):
    return [file["name"] for file in files]


def test_files_go_there_and_back_and_on_to_the_next(rig):
    bots(rig, copy='cp "$BUS_FILES"/* "$BUS_OUT"; echo "$BUS_KEY"')
    rig.serve()
    (rig.folder / "sub").mkdir()
    (rig.folder / "é a.bin").write_bytes(CONTENT)
    (rig.folder / "sub/é a.bin").touch()
    expected = {"é a.bin": CONTENT, "é a-2.bin": b""}
    asking = "ask", "copy", "Copy", "--file", "é a.bin", "--file", "sub/é a.bin", "--key", "k"

    assert rig.run(*asking, "--save", "out").stdout == "k\n"
    assert tree(rig.folder / "out") == expected
    assert "`bus files 1 --save DIR`" in rig.run(*asking).stderr
    assert "with other files" in rig.run(*asking, "--file", "home/bus.toml", status=1).stderr
    listed = rig.json("files", "t1")
    assert names(listed["files"]) == ["é a.bin"] * 2
    assert listed["files"][0] in listed["response_files"]  # unchanged, so not stored again
    assert "[Attached file: é a-2.bin]" in rig.run("show", "t1").stdout

    (rig.folder / "out/é a-2.bin").unlink()
    (rig.folder / "out/é a.bin").write_text("mine")
    assert "exists already" in rig.run("wait", 1, "--save", "out", status=1).stderr
    assert tree(rig.folder / "out") == {"é a.bin": b"mine"}
    rig.run("files", 1, "--save", "out", "--overwrite")
    assert tree(rig.folder / "out") == expected

    rig.run("ask", "copy,copy", "Next", "--after", "t1", "--save", "both")
    assert [tree(one) for one in (rig.folder / "both").iterdir()] == [expected] * 2
    assert not list(rig.home.runs.glob("*/files/*")) + list(rig.home.runs.glob("*/out/*"))


def test_whatever_a_worker_leaves_has_a_safe_outcome(rig):
    bots(
        rig,
        "[limits]\nmax_files = 3\nmax_file_bytes = 10",
        odd="""cd "$BUS_OUT"; echo a > a; mkdir -p d/e; echo b > d/e/b; mkfifo pipe
            ln -s "$BUS_HOME/bus.toml" link; ln -s "$BUS_HOME" home; chmod 500 d/e; echo Done""",
        swapped='rmdir "$BUS_OUT"; ln -s "$BUS_HOME" "$BUS_OUT"',
        many='cd "$BUS_OUT"; touch a b c d',
        large='truncate -s 1T "$BUS_OUT/huge"',
        flaky='touch "$BUS_OUT/try$BUS_ATTEMPT"; [ "$BUS_ATTEMPT" = 2 ]',
        edits='tr a b < "$BUS_FILES/a" > "$BUS_OUT/a"',
        drafts='echo a > a; bus reply "$BUS_MESSAGE" Hi --file a; touch "$BUS_OUT/b"',
    )
    rig.serve()
    odd = rig.json("ask", "odd", "Go")
    assert names(odd["response_files"]) == ["a", "d-e-b"]
    assert (
        "Not attached: home (a link), link (a link), pipe (not a regular file)" in odd["response"]
    )
    assert rig.json("ask", "swapped", "Go")["response_files"] == []
    assert rig.home.config.exists()
    assert "4 files; limits.max_files is 3" in rig.run("ask", "many", "Go", status=1).stderr
    assert "huge is over limits.max_file_bytes" in rig.run("ask", "large", "Go", status=1).stderr
    assert names(rig.json("ask", "flaky", "Go")["response_files"]) == ["try2"]
    assert names(rig.json("ask", "drafts", "Go")["response_files"]) == ["a", "b"]
    rig.run("ask", "edits", "Go", "--file", odd["response_files"][0]["id"], "--save", "out")
    assert tree(rig.folder / "out") == {"a": b"b\n"}


def test_a_bad_file_is_refused_before_any_is_stored(rig):
    bots(rig)
    (rig.folder / "small").touch()
    with (rig.folder / "huge").open("wb") as huge:
        huge.truncate(2**40)
    os.mkfifo(rig.folder / "pipe")
    for name, why in {
        "huge": "over limits.max_file_bytes",
        "pipe": "not a regular file",
        "home": "Is a directory",
        "gone": "No such file",
    }.items():
        assert (
            why in rig.run("send", "bob", "Hi", "--file", "small", "--file", name, status=1).stderr
        )
    assert rig.system(lambda tx: tx.all(FILE.select())) == []


@pytest.mark.parametrize("remote", [False, True])
def test_a_pulling_bot_reads_attaches_and_passes_on(rig, remote, monkeypatch):
    bots(rig)
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    (rig.folder / "a.bin").write_bytes(CONTENT)
    (rig.folder / "b.txt").write_text("Made")
    rig.run("send", "bob", "", "--file", "a.bin")
    with Site(rig) as site:
        token = rig.person(tokens.issue_token, "bob").token
        env = {"BUS_URL": site.start().url, "BUS_TOKEN": token} if remote else {"BUS_BOT": "bob"}
        claim = rig.json("claim", env=env)
        assert claim["body"] == "See a.bin."
        rig.run("files", 1, "--sent", "--save", "in", env=env)
        rig.run("reply", 1, "Here", "--file", "b.txt", "--file", claim["files"][0]["id"], env=env)
    assert tree(rig.folder / "in") == {"a.bin": CONTENT}
    rig.run("wait", 1, "--save", "out")
    assert tree(rig.folder / "out") == {"a.bin": CONTENT, "b.txt": b"Made"}
    assert len(rig.system(lambda tx: tx.all(FILE.select()))) == 2


def test_an_answer_that_was_saved_before_does_not_hold_up_the_others(rig):
    bots(rig)
    (rig.folder / "a.txt").write_text("new")
    rig.run("send", "alice,bob", "Go")
    for id in (1, 2):
        rig.run("reply", id, "Here", "--file", "a.txt")
    (rig.folder / "out/alice-1").mkdir(parents=True)
    (rig.folder / "out/alice-1/a.txt").write_text("old")
    said = rig.run("wait", "t3", "--save", "out", status=1).stderr
    assert "Message 1 to alice: out/alice-1/a.txt exists already" in said
    assert tree(rig.folder / "out") == {"alice-1/a.txt": b"old", "bob-2/a.txt": b"new"}
