import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.markdown.task_file import STATES, TEXTS, TaskFile, tidy
from bus.base.text import one_line
from bus.errors import Invalid
from tests.adapters.markdown.sample import SCOPE, sample

AWKWARD = [
    "## Scope",
    "## Log",
    " ## Mine",
    "##x",
    "### y",
    "```",
    "~~~~",
    "---",
    "<<<<<<< HEAD",
    "",
]
lines = st.sampled_from(AWKWARD) | st.text(max_size=8)
texts = st.lists(lines, max_size=6).map("\n".join)
titles = (st.text("a\"' #:\\") | st.text()).map(one_line).filter(str.strip)

AS_SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a byte-order mark": lambda text: f"\ufeff{text}",
    "blank lines around": lambda text: f"\n\n{text}\n\n",
    "no last newline": str.rstrip,
    "spaces after rules": lambda text: text.replace("---\n", "---  \n"),
    "other case": lambda text: text.replace("state: in-progress", "State : In Progress"),
    "a comment": lambda text: text.replace("in-progress", "in_progress  # for now"),
    "quotes": lambda text: text.replace("Greeter: say hello", "'Greeter: say hello'"),
    "loose headings": lambda text: text.replace("## Scope", "##SCOPE:").replace("st\n", "st ##\n"),
}


def test_a_file_is_read():
    file = TaskFile(sample("in-progress"))
    request = "Say héllo.\n```sh\n## a comment\n```"
    assert file.sheet == ("Greeter: say hello", "doing", request, "It should greet.", SCOPE)
    assert file.created_at == 1787868301


@pytest.mark.parametrize("how", AS_SAVED)
def test_files_as_editors_save_them_read_the_same_and_keep_their_ways(how):
    text = AS_SAVED[how](sample("in-progress"))
    file = TaskFile(text)
    assert (file.sheet, file.proves_approval) == (TaskFile(sample("in-progress")).sheet, True)
    file["status"] = "running"
    assert str(file) == text.replace("idle", "running")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("\n", "empty"),
        (sample()[:60], "front matter"),
        (sample("aproved"), "Did you mean 'approved'"),
        (sample(keys="state: done\n"), "more than one `state:`"),
        (sample().replace("title:", "name:"), "no `title:`"),
        (sample() + "## Scope\nMore", "more than one `## Scope`"),
        (sample() + "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n", "merge conflict"),
        (sample() + "\0\0", "not UTF-8 text"),
    ],
    ids=lambda value: "file" if "\n" in value else value,
)
def test_what_is_not_a_whole_file_is_refused_with_the_reason(text, why):
    with pytest.raises(Invalid, match=why):
        TaskFile(text)


def test_a_file_typed_by_hand_needs_only_a_title():
    file = TaskFile("---\ntitle: Fix bug #12\n---\nIt crashes.")
    assert file.sheet == ("Fix bug #12", "todo", "It crashes.", "", "")
    file.set_text("scope", "- [ ] Mend")
    file.log("a line")
    assert str(file).endswith("---\nIt crashes.\n\n## Scope\n- [ ] Mend\n\n## Log\n- a line\n")


def test_a_result_that_waits_to_be_applied_counts():
    pending = 'pending_outcome: {"gate":"refineToScoped","stage":"refine","result":"ok"}\n'
    assert TaskFile(sample("refine", keys=pending)).sheet.role == "scoped"


def test_the_hash_proves_only_an_unchanged_scope_that_is_past_scoped():
    assert TaskFile(sample("approved").replace("[ ] Test", "[x] Test")).proves_approval
    assert not TaskFile(sample("approved").replace("Test it", "Ship it")).proves_approval
    assert TaskFile(sample("approved").replace("\n", " \n")).proves_approval
    assert not TaskFile(sample("scoped")).proves_approval


@given(
    st.sampled_from([sample(), sample().replace("\n", "\r\n"), "---\ntitle: a\n---"]),
    titles,
    st.sampled_from([*STATES]),
    st.tuples(texts, texts, texts),
)
def test_what_is_written_is_read_back_and_the_rest_survives(text, title, role, bodies):
    file = TaskFile(text)
    file["title"], file["state"] = title, STATES[role]
    for name, body in zip(TEXTS, bodies, strict=True):
        file.set_text(name, body)
    written = str(file)
    assert TaskFile(written).sheet == (title, role, *map(tidy, bodies))
    assert str(TaskFile(written)) == written
    if "## My notes" in text:
        assert written.endswith(text[text.index("## My notes") :])
        assert "owner: me" in written


@given(texts, texts)
def test_any_file_that_can_be_read_is_given_back_unchanged(keys, body):
    text = f"---\ntitle: a\n{keys}\n---\n{body}".replace("\r", "")
    try:
        file = TaskFile(text)
    except Invalid:
        return
    assert str(file) == text
