"""The real daemon and a real Claude Code, with Telegram's own pace."""

import os

from bus.work import schedules
from tests.fakes import agents
from tests.fakes.model import model as model
from tests.fakes.model_apis import Call
from tests.fakes.telegram import FORUM
from tests.rig import eventually

SETTINGS = f"""
progress_after = 0
[schedules.report]
cron = "@yearly"
to = "alpha"
body = "Sum up"
chat = "{FORUM}:9"
"""


def test_long_work_is_followed_and_steered_past_a_kill_and_a_report_brings_its_file(
    chat, telegram, rig, model, monkeypatch
):
    rig.env |= agents.environment("claude", home=rig.folder / "user", model=model)
    for name in os.environ.keys() - {"PATH", "TMPDIR"}:  # the developer's own may steer it
        monkeypatch.delenv(name)
    (project := rig.folder / "project").mkdir()
    (report := project / "report.csv").write_text("1,2")
    chat.configure(SETTINGS, alpha=f'agent = "claude"\ncwd = "{project}"\nallowed_tools = ["Bash"]')
    telegram.chat_gap = 1.0
    wait = Call("Bash", {"command": "until [ -e go ]; do sleep 0.1; done"})
    model.script = lambda request: "Teal it is" if "teal" in request.text else wait
    rig.serve()

    telegram.say("Paint it", topic=7)
    [post] = eventually(lambda: [one for one in telegram.progress if "until [" in one.text])
    telegram.say("In teal", replying=post)
    assert "joined the turn" in eventually(chat.settle)[0].text
    rig.kill_daemon()
    (project / "go").touch()
    rig.serve()
    eventually(lambda: post.deleted and telegram.sent[-1].text == "Teal it is")
    assert telegram.progress == [post]

    model.script = lambda _: f"All well\nMEDIA:{report}"
    rig.person(schedules.run_schedule, "report")
    eventually(lambda: telegram.sent[-1].content)
    posted = [(one.text, one.content) for one in chat.settle() if one.topic == 9]
    assert posted == [("report · alpha\nAll well", None), ("", b"1,2")]
