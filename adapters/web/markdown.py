"""Users' Markdown as HTML that runs nothing and loads nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from bus.base.text import has_vast_tables

LONGEST = 50_000  # characters; a longer text is shown whole, as it was written
_TICKS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_MARKS = re.compile(r"(?<!\S)#{2,6} |`|(?<!\w)\*\*(?=\S)|(?<=\S)\*\*(?!\w)")


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        tokens[idx].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return self.renderToken(tokens, idx, options, env)

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A link to it: merely loading an image would tell its host what the address holds."""
        link = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">Image: {}</a>')
        address = tokens[idx].attrs["src"]
        return str(link.format(address, tokens[idx].content or address))

    def th_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        if style := tokens[idx].attrs.pop("style", None):  # the pages allow no inline style
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    td_open = th_open

    def list_item_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        words = tokens[idx + 2].children if tokens[idx + 1].type == "paragraph_open" else None
        if words and (tick := _TICKS.get(words[0].content[:4])):
            words[0].content = tick + words[0].content[4:]
            tokens[idx].attrs["class"] = "tick"
        return self.renderToken(tokens, idx, options, env)


_PARSER = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
_cached = lru_cache(maxsize=128)(_PARSER.render)


def render(text: str) -> Markup:
    if len(text) > LONGEST or has_vast_tables(text):
        return Markup('<pre class="plain">\n{}</pre>').format(text)
    return Markup(_cached(text))


def unmarked(line: str) -> str:
    """For a glimpse of a message, where the commonest marks would only be clutter."""
    return _MARKS.sub("", line)
