"""Three real Hermes gateways and one bot that the bus polls, in one forum.

Gateways are slow to start, so one test plays every scene. The bus polls only `echo`.
"""

import json
import threading
from contextlib import closing

import pytest

from bus.board import cards
from bus.work import messages
from tests.fakes import agents
from tests.fakes.gateway import Gateways
from tests.fakes.model import HANG, calls
from tests.fakes.model import model as model
from tests.fakes.model_apis import Call
from tests.fakes.telegram import ANN, EVE, FORUM, Telegram
from tests.rig import PATIENCE, eventually
from tests.workshop import Workshop

PROFILES = "lead", "research", "ops"
SETTINGS = """
[telegram]
api_url = "{url}"
allowed_users = [{ann}]
topics = {{ "{forum}:9" = "ops" }}
mirror = false
progress_after = 4

[bots.echo]
command = ["sh", "-c", 'cat - ${{BUS_FILES:+"$BUS_FILES"/*}}']
telegram.token_env = "ECHO_TOKEN"

[bots.coder]
command = "sh -e"
worktree = true

[bots.ops]
agent = "hermes"
profile = "ops"

[schedules.report]
cron = "0 0 1 1 *"
to = "ops"
body = "Report"
chat = "{forum}:5"

[boards.app]
path = "{app}"

[boards.plans]
path = "{plans}"
workflow = "staged"
bot = "echo"
"""


class Group:
    """What Ann does and sees. `chats` and `works` script a profile's gateway and its worker."""

    def __init__(self, rig, model, telegram, app):
        self.rig, self.model, self.telegram, self.app = rig, model, telegram, app
        self.chats, self.works = {}, {}
        self._seen = 0
        model.script = self._script

    def _script(self, request):
        scripts = self.chats if is_in_chat(request) else self.works
        return scripts.get(request.model, "Nobody asked me")

    def say(self, text=None, **options):
        return self.telegram.say(text, **{"topic": 7} | options)

    def delegate(self, tool, to, body, **options):
        """Have `lead` call a tool, and then say its answer, or else what it was told to do next."""

        def report(result):
            result = json.loads(result)
            return f"Lead: {result.get('next') or result.get('response') or result}"

        self.chats["lead"] = calls(tool, {"to": to, "body": body} | options, report)
        self.say("@lead_bot get it done")

    def posts(self, words):
        return [post for post in self.telegram.sent[self._seen :] if words in post.text]

    def hears(self, words, by):
        try:
            post = eventually(lambda: self.posts(words))[0]
        except AssertionError:
            pytest.fail(f"No {words!r} in {[(one.by, one.text) for one in self.telegram.sent]}")
        assert post.by == by
        return post

    def tap(self, post, label, user=ANN):
        before = len(self.telegram.toasts)
        self.telegram.tap(post, label, user)
        return eventually(lambda: self.telegram.toasts[before:])[0]

    def asked(self, bot):
        return self.rig.person(messages.history, bot)[0]

    def new_scene(self):
        self._seen = len(self.telegram.sent)
        self.chats.clear()
        self.works.clear()


def is_in_chat(request):
    return "Source:** Telegram" in request.text


@pytest.fixture
def group(rig, model):
    with closing(Telegram()) as telegram, Gateways(rig, model, telegram) as gateways:
        app, plans = Workshop(rig).app, rig.folder / "plans"
        plans.mkdir()
        rig.configure(SETTINGS.format(url=telegram.url, ann=ANN, forum=FORUM, app=app, plans=plans))
        for name in PROFILES:
            gateways.add_profile(name)
        gateways.install()
        rig.serve(env={"ECHO_TOKEN": telegram.account("echo").token})
        gateways.start(*PROFILES)
        yield Group(rig, model, telegram, app)


def a_delegated_answer_comes_once_and_a_reply_continues_it(group):
    group.works["research"] = "The moon is far"
    group.delegate("send", "research", "How far is the moon?")
    group.hears("will be posted in this chat", by="lead")
    answer = group.hears("The moon is far", by="research")
    assert answer.topic == 7

    group.works["research"] = "So is the sun"
    chart = group.telegram.upload(b"x,y", file_name="chart.csv")
    group.say(caption="And the sun?", document=chart, replying=answer)
    group.hears("So is the sun", by="research")
    request = group.model.wait_for(lambda one: "And the sun?" in one.prompt)
    assert "How far is the moon?" in request.text
    assert "chart.csv" in request.prompt
    assert len(group.posts("The moon is far")) == 1


def a_question_is_answered_by_button_and_by_reply(group):
    ask = {"text": "Which planet?", "choices": ["Mars", "Venus"]}
    group.works["research"] = calls("question", ask, lambda got: f"To {json.loads(got)['answer']}")
    group.delegate("ask", "research", "Pick a planet")
    question = group.hears("Which planet?", by="lead")
    assert "does not serve you" in group.tap(question, "Venus", user=EVE)
    assert group.tap(question, "Mars") == "Decided: Mars"
    group.hears("Lead: To Mars", by="lead")

    ask["text"] = "Which moon?"
    send = Call("send", {"to": "research", "body": "Pick a moon"})
    group.chats["lead"] = lambda request: send_and_wait(send, *map(json.loads, request.results))
    group.say("@lead_bot and a moon")
    question = group.hears("Which moon?", by="lead")
    group.say("Deimos", replying=question, user=EVE)
    group.say("Phobos", replying=question)
    group.hears("Lead: To Phobos", by="lead")
    assert len(group.posts("To Mars")) == len(group.posts("To Phobos")) == 1

    ask["text"] = "And which way back?"
    group.chats["lead"] = calls("question", ask, lambda got: f"By {json.loads(got)['answer']}")
    group.say("@lead_bot ask me yourself")
    question = group.hears("which way back?", by="lead")
    assert (question.topic, group.tap(question, "Venus")) == (7, "Decided: Venus")
    group.hears("By Venus", by="lead")


def send_and_wait(send, sent=None, ended=None):
    if ended:
        return f"Lead: {ended['response']}"
    return Call("wait", {"id": sent["id"]}) if sent else send


def a_permission_is_given_by_button(group):
    (old := group.rig.folder / "old").mkdir()
    group.works["ops"] = calls("terminal", {"command": f"rm -rf {old}"}, lambda _: "Tidied")
    group.delegate("send", "ops", "Tidy up")
    group.tap(group.hears("ops asks for permission", by="lead"), "Allow once")
    group.hears("Tidied", by="ops")
    assert not old.exists()


def a_gate_is_passed_and_work_is_merged(group):
    card = group.rig.person(cards.add, "Plan the launch", "Soon.", board="plans").id
    group.say(f"/decisions@ops_bot {card}")
    gate = group.hears("Plan the launch", by="ops")
    assert group.tap(gate, next(iter(gate.buttons))).startswith("Decided")

    task = group.rig.person(messages.send, "coder", "echo Hi > hello; echo Made", board="app").task
    group.rig.until(lambda: group.rig.show(task).column == "Needs review")
    group.say(f"/done@ops_bot {task}")
    group.tap(group.hears("unmerged", by="ops"), "Merge")
    group.hears("merged into main", by="ops")
    assert (group.app / "hello").exists()


def only_the_addressee_answers_even_while_another_is_busy(group):
    finish = threading.Event()
    group.chats["lead"] = lambda _: finish.wait(PATIENCE) and "I thought it through"
    group.say("@lead_bot think hard")
    group.model.wait_for(lambda one: "think hard" in one.prompt)
    group.say("@echo_bot Knock")
    group.say("Who is there", replying=group.hears("Knock", by="echo"))
    group.hears("Who is there", by="echo")
    group.chats["ops"] = "This is my topic"
    group.say("Anyone?", topic=9)
    own = group.hears("This is my topic", by="ops")
    group.chats["ops"] = "Still mine"
    group.say("Sure?", replying=own)
    group.hears("Still mine", by="ops")
    finish.set()
    group.hears("I thought it through", by="lead")
    assert len(group.posts("")) == 5


def delegated_work_is_seen_and_stopped(group):
    group.works["research"] = HANG
    group.delegate("ask", "research", "Count the stars")
    group.model.wait_for(lambda one: "Count the stars" in one.prompt and not is_in_chat(one))
    group.say("/board@research_bot")
    group.hears("Count the stars (research, running)", by="research")
    group.say("/stop@lead_bot")
    group.hears("was cancelled: Count the stars", by="research")

    group.delegate("send", "research", "Count the sand")
    group.hears("will be posted", by="lead")
    group.say("/cancel@lead_bot")
    group.hears("was cancelled: Count the sand", by="research")


def progress_is_shown_and_a_reply_steers_and_its_button_stops(group):
    told = threading.Event()
    group.works["ops"] = lambda one: (
        HANG if "In metres" in one.text else told.wait(PATIENCE) and "…"
    )
    before = len(group.telegram.progress)
    group.delegate("send", "ops", "Measure the wall")
    group.model.wait_for(lambda one: "Measure the wall" in one.prompt and not is_in_chat(one))
    task = group.asked("ops").task
    shown = eventually(lambda: [x for x in group.telegram.progress[before:] if task in x.text])[0]
    group.say("In metres", replying=shown)
    group.hears("It joined the turn", by="ops")
    told.set()
    group.model.wait_for(lambda one: "In metres" in one.text and not is_in_chat(one))
    group.tap(shown, "Stop")
    group.hears("was cancelled: Measure the wall", by="ops")
    eventually(lambda: shown.deleted)


def what_people_send_arrives_whole_and_only_once(group):
    group.telegram.paste("@echo_bot " + "word " * 978 + "last", topic=7)
    group.hears("last", by="echo")
    assert group.asked("echo").body.count("word") >= 977

    group.chats["ops"] = "A log"
    log = group.say(document=group.telegram.upload(b"Segfault", file_name="crash.log"), topic=9)
    asked = group.say("@echo_bot why?", replying=log)
    group.hears("Segfault", by="echo")
    group.telegram.react(asked)

    mention = {"type": "mention", "text": "@echo_bot", "username": "echo_bot"}
    group.say(rich_message={"blocks": [{"type": "paragraph", "text": [mention, " formatted"]}]})
    group.hears("formatted", by="echo")
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Bob"}
    quote = {"text": "it fell over", "position": 0}
    group.say("@echo_bot see", external_reply={"origin": origin}, quote=quote)
    group.hears("it fell over", by="echo")
    group.hears("A log", by="ops")
    assert not group.posts("edit")


def a_schedule_posts_its_answer_and_its_file(group):
    report = group.rig.folder / "user/.hermes/profiles/ops/cache/images/report.csv"
    agents.write(report, "a,b")
    group.works["ops"] = f"All is well\nMEDIA:{report}"
    group.rig.run("schedules", "run", "report")
    answer = group.hears("All is well", by="ops")
    assert (answer.topic, "MEDIA" in answer.text) == (5, False)
    eventually(lambda: any(post.content == b"a,b" for post in group.telegram.sent))


def test_a_group_runs_from_the_chat(group):
    for scene in (
        a_delegated_answer_comes_once_and_a_reply_continues_it,
        a_question_is_answered_by_button_and_by_reply,
        a_permission_is_given_by_button,
        a_gate_is_passed_and_work_is_merged,
        only_the_addressee_answers_even_while_another_is_busy,
        what_people_send_arrives_whole_and_only_once,
        delegated_work_is_seen_and_stopped,
        progress_is_shown_and_a_reply_steers_and_its_button_stops,
        a_schedule_posts_its_answer_and_its_file,
    ):
        group.new_scene()
        scene(group)
    assert not [post for post in group.telegram.sent if "Nobody asked me" in post.text]
