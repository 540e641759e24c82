import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.telegram.rendering import markdown, plain, split
from tests.fakes.telegram_rules import check_text

PIECES = [
    *("**", "*", "_", "`", "~~", "\n```\n", "\n> ", "\n- ", "\n# ", "\n\n", "\n", " ", "    "),
    *("\n|a|b|\n|-|-|\n|", "[", "](https://example.com)", "](nowhere)", "<b>", "&", "😀", "\\"),
]
SOURCES = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from([*PIECES, "ж", "ж", "ж"]), max_size=25),
    st.sampled_from([1, 1, 1, 120]),
)


def styled(rich):
    return [(span.style, rich.text[span.start : span.end]) for span in rich.spans]


@pytest.mark.parametrize(
    ("source", "text", "styles"),
    [
        ("# Title\r\n\r\n*a* ~~b~~", "Title\n\na b", ["bold", "italic", "strikethrough"]),
        ("```py\nif a < b:\n    c\n```", "if a < b:\n    c", ["pre"]),
        ("- a\n  - `b`\n\n3. c", "• a\n   • b\n\n3. c", ["code"]),
        ("> a\n> > b", "a\n\nb", ["blockquote"]),
        ("|a|\n|-|\n|b|extra|", "|a|\n|-|\n|b|extra|", ["pre"]),
        ("[file](src/a.py) [me](tg://user?id=1)", "file (src/a.py) me (tg://user?id=1)", []),
        ("\x1b[31mred", "\\x1b[31mred", []),
    ],
)
def test_markdown_becomes_text_and_styles(source, text, styles):
    rich = markdown(source)
    assert (rich.text, [style for style, _ in styled(rich)]) == (text, styles)


@pytest.mark.parametrize(
    "source",
    ["__init__.py a_b_c 2 * 3", "<script>x</script>", "[1]: https://example.com", ">" * 200 + "a"],
)
def test_what_only_looks_like_markup_stays_as_written(source):
    assert (markdown(source).text, styled(markdown(source))) == (source, [])


def test_a_split_falls_between_paragraphs_and_a_style_goes_on_across_it():
    first, second = "a" * 3000, "b " * 1000 + "b"
    parts = split(markdown(f"```\n{first}\n\n{second}\n```"))
    assert [styled(part) for part in parts] == [[("pre", first)], [("pre", second)]]


def test_no_message_has_more_styles_than_telegram_keeps():
    assert [len(part.spans) for part in split(markdown("**a** " * 250))] == [100, 100, 50]


@given(SOURCES)
def test_every_part_is_one_that_telegram_takes_and_no_word_is_lost(source):
    parts = split(markdown(source))
    for part in parts:
        check_text(part.text, [entity.to_dict() for entity in part.entities()])
    # A fence's first line names a language, and is not shown.
    shown = re.sub(r"```.*", "", source)
    assert sum(part.text.count("ж") for part in parts) >= shown.count("ж")


@given(st.text("a😀 \n", min_size=1, max_size=9), st.integers(1, 3000))
def test_splitting_drops_only_white_space(piece, times):
    parts = split(plain(piece * times))
    assert "".join("".join(part.text.split()) for part in parts) == "".join(piece.split()) * times
    assert all(len(part.text.encode("utf-16-le")) <= 8192 for part in parts)


def test_tables_that_would_be_padded_vastly_are_left_as_written():
    source = "**Sparse**\n\n" + ("|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100 + "\n") * 3
    assert markdown(source) == plain(source)._replace(spans=())


@pytest.mark.parametrize("mark", ["> ", "- ", "[", "!["])
def test_no_depth_of_nesting_loses_a_word(mark):
    for depth in range(1, 40):
        assert "word" in markdown(mark * depth + "word").text
