import re
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from adapters.web.markdown import MAX_LENGTH, render, strip_marks

HARMLESS = "a|blockquote|br|code|em|h[1-6r]|li|[ou]l|p|pre|s|strong|table|tbody|thead|t[dhr]"
PIECES = [
    *"[]()!<>\"'`*#|\n- \\&",
    *("<script>", "<img src=x onerror=y>", "![a](", "[a](", "javascript:", "JaVa&#83;cript:"),
    *("https://other.example/", "- [ ] ", "```", "|a|\n|-:|\n", "[a]: ", "data:text/html,"),
]


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert re.fullmatch(HARMLESS, tag)
        for name, value in attributes:
            assert name in ("href", "target", "rel", "title", "class", "start", "tabindex")
            assert name != "href" or not value.lower().startswith(("javascript:", "data:text"))


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_text_runs_or_loads_anything(text):
    Inspector().feed(render(text))


def test_an_image_becomes_a_link():
    assert ">Image: chart</a>" in render("![chart](https://other.example/c.png)")


def test_a_checklist_shows_its_ticks():
    assert "☐ one" in (html := render("- [ ] one\n- [x] two\n-"))
    assert "☑ two" in html


def test_a_very_long_text_is_whole_and_still_text():
    assert render("<b>" * MAX_LENGTH).count("&lt;b&gt;") == MAX_LENGTH


def test_a_glimpse_drops_marks_and_keeps_arithmetic():
    assert strip_marks("**Done**: `2**8` in C# ## Next #4") == "Done: 2**8 in C# Next #4"
