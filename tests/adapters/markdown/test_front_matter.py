import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString

from adapters.markdown.merging import Link
from adapters.markdown.task_file import TaskFile
from bus.base.text import one_line
from bus.board import cards
from bus.store import kv
from bus.store.models import TASK
from tests.adapters.markdown.sample import sample
from tests.adapters.markdown.test_folder import Files

WORDS = [*"-?:,[]{}#&*!|>'\"%@`~\\= é😀\ufeff\u2028", ": ", " #", "a", "yes", "Null", "12", "1e3"]
WORDS += ["0x1F", "1_000", "12:30", "2026-01-02", "Infinity", "---"]
pieces = st.lists(st.sampled_from(WORDS), max_size=4).map("".join)
titles = (pieces | st.text()).map(one_line).filter(str.strip)
FOLDED = "title: >-\n  Greeter: say\n  hello"


def as_yaml(text, version):
    keys = text.split("\n---\n")[0]
    return YAML(typ="safe", pure=True).load(f"%YAML {version}\n{keys}\n")


def as_kanban_pilot(text, key):
    value = re.search(rf"(?m)^{key}: (.*)", text)[1].strip()
    return json.loads(value) if value[0] == '"' else re.split(r"\s#", value)[0]


def folded():
    return sample().replace("title: Greeter: say hello", FOLDED)


@pytest.mark.parametrize(
    ("written", "title"),
    [
        (">-\n  One: two\n  # three", "One: two # three"),
        ("| # why\n  One", "One"),
        ("One\n  two\n  # a comment", "One two"),
        ("\n  One", "One"),
        ("'It''s\n  one'", "It's one"),
        ('"Caf\\xe9 \\ud83d\\ude00" # why', "Café 😀"),
        ("One # why", "One"),
        ("One\nmeta:\n  title: Other\nlabels:\n- a", "One"),
    ],
)
def test_a_title_is_read_as_yaml(written, title):
    assert TaskFile(f"---\ntitle: {written}\nstate: done\n---\n").sheet[:2] == (title, "done")


@pytest.mark.parametrize(
    "title", ["a: b", "[WIP] c", "[d]", "{e}", "*f", "&g h", "!i j", "#12 k", "- l", ">", "null"]
)
def test_a_title_that_was_written_without_quotes_is_taken_literally(title):
    assert TaskFile(f"---\ntitle: {title}\nstate: done\n---\n").sheet[:2] == (title, "done")


@seed(1)
@settings(max_examples=100, deadline=None)
@given(titles, st.sampled_from(["1234567", "12e4567", "0012345", "ab12cd3"]))
def test_yaml_and_kanban_pilot_read_what_is_written_alike(title, hash):
    file = TaskFile(folded())
    file["title"], file["scope_hash"] = title, hash
    text = str(file)
    for key, value in {"title": title, "scope_hash": hash}.items():
        assert TaskFile(text)[key] == as_kanban_pilot(text, key) == value
        assert as_yaml(text, 1.1)[key] == as_yaml(text, 1.2)[key] == value


@seed(1)
@settings(max_examples=100, deadline=None)
@given(
    st.lists(pieces | st.just("word"), min_size=1).map(" ".join).map(one_line).filter(str.strip),
    st.sampled_from([str, FoldedScalarString, LiteralScalarString]),
)
def test_what_a_yaml_library_writes_is_read_as_it_reads_it(tmp_path_factory, title, style):
    yaml, path = YAML(), tmp_path_factory.getbasetemp() / "keys.yaml"
    yaml.width = 20
    yaml.dump({"title": style(title), "labels": ["a"], "state": "done"}, path)
    text = f"---\n{path.read_text()}---\n"
    assert TaskFile(text).sheet[:2] == (as_yaml(text, 1.2)["title"], "done")


def test_a_change_keeps_other_keys_whole_and_every_comment():
    file = TaskFile(f"---\n{FOLDED}\n# Mine\nstate: done # for now\nlabels:\n  - a\n---\n")
    file["type"], file["state"] = "bug", "backlog"
    assert str(file) == (
        f"---\n{FOLDED}\ntype: bug\n# Mine\n# for now\nstate: backlog\nlabels:\n  - a\n---\n"
    )


def test_a_card_with_a_folded_title_is_renamed(rig):
    files = Files(rig, folded())
    assert rig.show("t1").title == "Greeter: say hello"
    rig.person(cards.rename, "Wave: twice", "t1")
    files.sync()
    assert as_yaml(files.file().read_text(), 1.2)["title"] == "Wave: twice"


def test_a_title_that_an_earlier_version_misread_is_put_right(rig):
    def misread(tx):
        tx.update(TASK, 1, title=">-")
        links = kv.Bucket("task files 1 tasks", Link)
        link = links.get(tx, 1)
        links.put(tx, 1, replace(link, sheet=link.sheet._replace(title=">-")), 1)

    files = Files(rig, folded())
    rig.system(misread)
    files.restart()
    assert (rig.show("t1").title, files.file().read_text()) == ("Greeter: say hello", folded())


@pytest.mark.parametrize("date", ["2972-01-01", "0002-01-01", "9999-12-31T23:59:59-23:00", "soon"])
def test_an_impossible_date_of_creation_counts_as_now(rig, date):
    files = Files(rig, text := f"---\ntitle: One\ncreated: {date}\n---\n")
    card = rig.show("t1")
    assert (card.created_at, files.file().read_text()) == (card.moved_at, text)
