"""Each real program reads its files and attaches its own, and nobody is asked."""

import re

from bus.core import file_store
from bus.work import steering
from tests.dispatcher.agents.test_live import answer, each_program, send, warm
from tests.fakes.model_apis import Call
from tests.rig import eventually
from tests.staged_board import REFINEMENT, repository

READ = {
    "acp": lambda path: Call("read", {"filePath": path}),
    "claude": lambda path: Call("Read", {"file_path": path}),
    "codex": lambda path: Call("exec_command", {"cmd": f"cat {path}"}),
    "copilot": lambda path: Call("view", {"path": path}),
    "gemini": lambda path: Call("read_file", {"file_path": path}),
    "hermes": lambda path: Call("read_file", {"path": path}),
}
WRITE = {
    "acp": lambda path: Call("write", {"filePath": path, "content": "Made\n"}),
    "claude": lambda path: Call("Write", {"file_path": path, "content": "Made\n"}),
    "codex": lambda path: Call("exec_command", {"cmd": f"echo Made > {path}"}),
    "copilot": lambda path: Call("create", {"path": path, "file_text": "Made\n"}),
    "gemini": lambda path: Call("write_file", {"file_path": path, "content": "Made\n"}),
    "hermes": lambda path: Call("write_file", {"path": path, "content": "Made\n"}),
}


def reads_and_writes(model, agent, name, *more, text="Done"):
    """Have the model learn the paths from its prompt, as a real one would."""

    def steps():
        told = model.requests[-1].text
        yield READ[agent](re.findall(r"\[Attached file: (\S+)", told)[-1])
        yield WRITE[agent](re.findall(r"put them in (\S+),", told)[-1] + f"/{name}")
        yield from more

    calls = steps()
    model.script = lambda _: next(calls, text)


def upload(rig, name, text):
    return [file_store.store(rig.person, name, [text.encode()]).id]


def attached(rig, task):
    files = rig.show(task).messages[-1].response_files
    return {file.name: b"".join(file_store.read(rig.person, file)) for file in files}


@each_program
def test_it_reads_and_attaches_when_new_and_when_warm(agent, hire, rig, model):
    project = hire(agent, attempts=1, permissions="deny")
    reads_and_writes(model, agent, "one.txt")
    first = send(rig, "Read it", files=upload(rig, "a.txt", "walrus"), key="first")
    assert answer(rig, first) == "Done"
    assert "walrus" in model.requests[-1].text
    assert attached(rig, first.task) == {"one.txt": b"Made\n"}
    process = eventually(lambda: warm(rig))

    (project / "notes.txt").write_text("mine")
    (rig.folder / "secret").write_text("theirs")
    tool = {"to": "alice", "body": "Look", "reply": False}
    reads_and_writes(
        model,
        agent,
        "two.txt",
        Call("send", tool | {"files": ["../secret"]}),
        Call("send", tool | {"files": ["notes.txt", first.files[0].id]}),
        Call("fetch_file", {"id": first.files[0].id}),
    )
    second = send(rig, "Again", task=first.task, files=upload(rig, "a.txt", "penguin"), key="next")
    assert answer(rig, second) == "Done"
    said = model.requests[-1].text
    assert "penguin" in said
    assert "not in your own folders" in said
    assert f"/files/{first.files[0].id}/a.txt" in said
    assert attached(rig, first.task) == {"two.txt": b"Made\n"}
    (passed,) = rig.json("inbox", "--bot", "alice")
    assert [file["name"] for file in passed["files"]] == ["notes.txt", "a.txt"]
    assert eventually(lambda: warm(rig)) == process
    assert not list(rig.home.agent_files.glob("*/*/*"))


@each_program
def test_a_read_only_stage_can_attach_and_still_cannot_edit(agent, hire, rig, model):
    hire(agent, attempts=1, allowed_tools=["Edit", "Write", "write", "write_file"])
    app = repository(rig.folder / "app")
    board = f'\n[boards.app]\npath = "{app}"\nworkflow = "staged"\nbot = "coder"\n'
    rig.configure(rig.home.config.read_text() + board + 'gates.backlog_to_refine = "auto"')
    rig.run("reload")
    edit = WRITE[agent](str(app / "made"))
    reads_and_writes(model, agent, "plan.txt", edit, text=REFINEMENT)
    sent = send(rig, "Read it", board="app", files=upload(rig, "a.txt", "walrus"))
    assert REFINEMENT in answer(rig, sent)
    assert "walrus" in model.requests[-1].text
    assert attached(rig, sent.task) == {"plan.txt": b"Made\n"}
    assert not (app / "made").exists()
    assert not [one for one in rig.show(sent.task).decisions if one.kind == "permission"]


def test_a_lead_keeps_what_it_left_and_gets_what_it_was_told_and_answered(hire, rig, model):
    hire("claude", attempts=1, permissions="deny")
    maker = """\n[bots.maker]\ncommand = ["sh", "-c", 'echo heron > "$BUS_OUT/part.txt"']"""
    rig.configure(rig.home.config.read_text() + maker)
    rig.run("reload")
    files, out = (rig.home.agent_files / "t1-coder" / name for name in ("files", "out"))

    def steps():
        rig.person.block(steering.tell, "t1", "And this", upload(rig, "told.txt", "walrus"))
        yield WRITE["claude"](f"{out}/draft.txt")
        yield Call("send", {"to": "maker", "body": "Make a part"})
        yield "Waiting"
        yield READ["claude"](f"{files}/part.txt")
        yield READ["claude"](f"{files}/told.txt")

    calls = steps()
    model.script = lambda _: next(calls, "Done")
    assert answer(rig, send(rig, "Lead")) == "Done"
    said = model.requests[-1].text
    assert f"[Attached file: {files}/told.txt" in said
    assert all(word in said for word in ("heron", "walrus", "you left there: draft.txt"))
    assert attached(rig, "t1") == {"draft.txt": b"Made\n"}
