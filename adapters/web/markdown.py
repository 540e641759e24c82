"""Render users' Markdown as HTML that runs no script and loads no resource."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from bus.base.text import has_huge_tables

MAX_LENGTH = 50_000  # characters; a longer text is shown in full, as plain text
_CHECKBOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_SCROLLERS = re.compile("<(pre|table)>")
_MARKS = re.compile(r"(?<!\S)#{2,6} |`|(?<!\w)\*\*(?=\S)|(?<=\S)\*\*(?!\w)")


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        tokens[idx].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return self.renderToken(tokens, idx, options, env)

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Render an image as a link, as loading it would leak whatever its URL holds to its host."""
        link = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">Image: {}</a>')
        address = tokens[idx].attrs["src"]
        return str(link.format(address, tokens[idx].content or address))

    def th_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        if style := tokens[idx].attrs.pop("style", None):  # the pages allow no inline style
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    td_open = th_open

    def list_item_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        inline = tokens[idx + 2].children if tokens[idx + 1].type == "paragraph_open" else None
        if inline and (checkbox := _CHECKBOXES.get(inline[0].content[:4])):
            inline[0].content = checkbox + inline[0].content[4:]
            tokens[idx].attrs["class"] = "tick"
        return self.renderToken(tokens, idx, options, env)


_PARSER = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)


@lru_cache(maxsize=128)
def _html(text: str) -> str:
    """Code blocks and tables scroll sideways, so the keyboard must be able to reach them."""
    return _SCROLLERS.sub(r'<\1 tabindex="0">', _PARSER.render(text))


def render(text: str) -> Markup:
    if len(text) > MAX_LENGTH or has_huge_tables(text):
        return Markup('<pre class="plain">\n{}</pre>').format(text)
    return Markup(_html(text))


def strip_marks(line: str) -> str:
    """Remove heading, code and bold marks from a one-line preview."""
    return _MARKS.sub("", line)
