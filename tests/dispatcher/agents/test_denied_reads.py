"""`Read` rules stop the real programs that read their own folder without asking."""

import pytest

from bus.errors import Refused
from bus.work import messages
from dispatcher.agents import copilot
from tests.dispatcher.agents.driving import Driver
from tests.fakes.model_apis import Call

RULES = ["Read(.env)", "Read(*.pem)", "Read(keys)", "Read(notes/a, \\(b\\).txt)", "Read(alias)"]
DENIED = (".env", "app/.env", ".deep/.a.pem", "app/keys/.old/one", "notes/a, (b).txt")


@pytest.mark.parametrize("agent", ["copilot", "gemini"])
def test_a_denied_file_is_neither_read_nor_searched(hire, rig, model, agent):
    project = hire(agent, denied_tools=RULES, permissions="deny")
    for name in (*DENIED, "aliased", "open.txt"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("walrus" if name == "open.txt" else "hunter2")
    (project / "link").symlink_to(".deep/.a.pem")
    (project / "alias").symlink_to("aliased")
    names = [*DENIED, "link", "alias", "app/../notes/./a, (b).txt", "open.txt"]
    if agent == "copilot":
        reads = [Call("view", {"path": f"{project}/{name}"}) for name in names]
        search = Call("grep", {"pattern": "hunt", "output_mode": "content"})
        shell = "bash"
    else:
        reads = [Call("read_file", {"file_path": name}) for name in names]
        search = Call("grep_search", {"pattern": "hunt"})
        shell = "run_shell_command"
    steps = iter([search, *reads, Call(shell, {"command": "cat aliased", "description": "x"})])
    model.script = lambda _: next(steps, "Done")
    sent = rig.person(messages.send, "coder", "Look around")
    rig.until(lambda: rig.show(sent.task).messages[0].status != "pending")
    seen = [result for request in model.requests for result in request.results]
    assert not [result for result in seen if "hunter2" in result]
    assert any("walrus" in result for result in seen)
    assert "denied Read" in rig.show(sent.task).messages[0].response


def test_copilot_is_refused_the_option_that_would_bring_its_search_back(tmp_path, model):
    turn = Driver("copilot", tmp_path, model).turn(denied_reads=["/a"], args=["--available-tools"])
    with pytest.raises(Refused, match="Use --excluded-tools"):
        copilot.launch(turn)
