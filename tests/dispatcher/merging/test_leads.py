"""A lead merges its subtasks into its own branch, and nothing else."""

import pytest

from bus.errors import Forbidden
from bus.work import merging
from tests.dispatcher.agents.conftest import hire as hire
from tests.dispatcher.agents.conftest import model as model
from tests.dispatcher.agents.test_workers import answer, send
from tests.fakes.model import in_turn
from tests.fakes.model_apis import Call
from tests.merge_shop import KEEP_BOTH
from tests.staged_board import git
from tests.workshop import commit

LEAD = '[bots.lead]\ncommand = "sh -e"\nworktree = true\nattempts = 1'
ASK = "bus ask coder '{}; exit' > /dev/null"


def test_a_lead_merges_from_its_shell_with_one_slot_and_its_own_edits_safe(shop):
    shop.open(more=f"[dispatcher]\nmax_workers = 1\n{LEAD}").mend_with(KEEP_BOTH)
    before = shop.tip()
    steps = [ASK.format(f"echo {word} > shared") for word in ("one", "two")]
    steps += ["echo mine > README.md", "bus merge t2 t3", "cat shared README.md"]
    lead = shop.ask("\n".join(f"{step} < /dev/null" for step in steps), to="lead")
    assert lead.response.endswith("two\none\nmine")
    assert [shop.rig.show(id).changes.state for id in ("t2", "t3")] == ["merged"] * 2
    assert (shop.tip(), shop.state(lead)) == (before, "unmerged")
    assert shop.merge(lead).state == "merged"
    assert shop.files() == ["README.md", "shared"]


def test_a_lead_is_told_to_end_its_turn_when_that_is_what_the_merge_waits_for(shop):
    shop.open(more=LEAD, coder="concurrency = 2").mend_with("rm bad")
    steps = [ASK.format("echo theirs >> README.md"), "touch unsaved; chmod +x README.md"]
    steps += ["bus merge t2 2>&1 || echo $?"]
    lead = shop.ask("\n".join(f"{step} < /dev/null" for step in steps), to="lead")
    assert all(words in lead.response for words in (": README.md", "End your turn", "\n3"))
    assert shop.rig.person.block(merging.await_merges, ["t2"], timeout=60)[0].state == "merged"
    assert (shop.root(lead) / "README.md").read_text() == "An app.\ntheirs\n"
    assert "unsaved" in shop.files(shop.branch(lead))


def test_a_copied_file_that_a_lead_commits_reaches_no_subtask_and_no_merge(shop):
    (shop.app / "secret").write_text("s3cret\n")
    shop.open('copy = ["secret"]', more=LEAD)
    careless = "touch {}; git add -A; git commit -qm Careless"
    steps = [careless.format("a"), "! bus ask coder true --base $(git branch --show-current) 2>&1"]
    steps += [ASK.format("touch child"), careless.format("b"), "bus merge t3"]
    lead = shop.ask("\n".join(f"{step} < /dev/null" for step in steps), to="lead")
    assert "The copied secret is committed on bus/t1" in lead.response
    assert "lead committed the copied secret" in shop.rig.show("t3").messages[0].response
    assert shop.files(shop.branch(lead)) == ["README.md", "a", "b", "child"]
    assert "s3cret" not in git(shop.app, "log", "--patch", "--all")
    assert (shop.root(lead) / "secret").exists()


def test_an_agent_merges_into_no_other_branch(shop, rig):
    other = shop.open(more=LEAD).ask("touch other")
    attempts = ["t1", "t2", "t3 --into main", "t3 t1"]
    steps = [ASK.format("touch child"), *(f"! bus merge {words} 2>&1" for words in attempts)]
    lead = shop.ask("\n".join(f"{step} < /dev/null" for step in steps), to="lead")
    assert lead.response.count("Only a person may merge") == len(attempts)
    for agent in (rig.agent("lead"), rig.agent("coder", confined=True)):
        for id in (other.task, "t3"):
            with pytest.raises(Forbidden):
                agent(merging.merge, [id])
    assert shop.files() == shop.files(shop.branch(lead)) == ["README.md"]


def test_a_real_lead_that_holds_its_bots_only_slot_is_resumed_with_its_merge(hire, rig, model):
    project = hire("codex", worktree=True, attempts=1, verify="test ! -e bad")
    git(project, "init", "-b", "main")
    commit(project, "begun")

    def shell(line, then):
        return in_turn(Call("exec_command", {"cmd": line}), then)

    sends = (Call("send", {"to": "coder", "body": f"Paint it {x}"}) for x in ("red", "blue"))
    scripts = {
        "[Your merge: t3 is merged": shell("cat colour", lambda request: request.results[-1]),
        "[Your message 2 ": in_turn(Call("merge", {"ids": ["t2", "t3"]}), "Waiting"),
        "in conflict": shell("echo purple > colour", "Mixed"),
        "Paint it red\n": shell("echo red > colour", "Red"),
        "Paint it blue\n": shell("echo blue > colour", "Blue"),
        "Lead the work": in_turn(*sends, "Asked"),
    }
    model.script = lambda request: next(
        script for cue, script in scripts.items() if cue in f"{request.prompt}\n"
    )
    sent = send(rig, "Lead the work")
    assert "purple" in answer(rig, sent)
    told = next(text for one in model.requests for text in one.results if "merges" in text)
    assert "End your turn" in told
    assert "went back to coder" in told
    assert git(project, "ls-tree", "--name-only", "main") == "begun"
    assert rig.json("merge", sent.task)[0]["state"] == "merged"
    assert (project / "colour").read_text() == "purple\n"
