"""Converts Markdown to what Telegram takes: plain text, with a list of styled spans.

No markup is ever sent, so none can be malformed, injected, or cut in two by a split.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from telegram import MessageEntity

from bus.base.text import has_huge_tables, printable

MAX_MESSAGE_LENGTH = 4096  # UTF-16 units
MAX_SPANS = 100
MAX_DEPTH = 20  # Markdown that nests further is shown as it was written

# Link references are off, since an unused definition would vanish from the text.
_PARSER = MarkdownIt("js-default", {"maxNesting": MAX_DEPTH + 5}).disable("reference")
_STYLES = {"strong": "bold", "heading": "bold", "em": "italic", "s": "strikethrough"}
_WEB_LINK = re.compile(r"https?://[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", re.IGNORECASE)


class Span(NamedTuple):
    start: int
    end: int
    style: str
    detail: str = ""  # a link's address, or a code block's language


class StyledText(NamedTuple):
    text: str
    spans: Sequence[Span] = ()

    def followed_by(self, other: "StyledText", gap: str = "\n\n") -> "StyledText":
        if not (self.text and other.text):
            return self if self.text else other
        shift = len(self.text) + len(gap)
        moved = [Span(start + shift, end + shift, *rest) for start, end, *rest in other.spans]
        return StyledText(self.text + gap + other.text, [*self.spans, *moved])

    def between(self, start: int, end: int) -> "StyledText":
        spans = [
            span._replace(start=max(span.start - start, 0), end=min(span.end, end) - start)
            for span in self.spans
            if span.start < end and span.end > start
        ]
        return StyledText(self.text[start:end], spans)

    def unstyled(self) -> "StyledText":
        """Return the text without styles, followed by the URLs of its links."""
        links = (span.detail for span in self.spans if span.style == "text_link")
        return StyledText("\n".join([self.text, *links]))

    def entities(self) -> Sequence[MessageEntity]:
        entities = [
            MessageEntity(
                style,
                start,
                end - start,
                url=detail if style == "text_link" else None,
                language=detail or None if style == "pre" else None,
            )
            for start, end, style, detail in self.spans
        ]
        return MessageEntity.adjust_message_entities_to_utf_16(self.text, entities)


def plain(text: str, style: str | None = None) -> StyledText:
    text = printable(text)
    return StyledText(text, [Span(0, len(text), style)] if style and text else [])


def markdown(source: str) -> StyledText:
    source = printable(source)
    if has_huge_tables(source):
        return StyledText(source)
    tokens = _PARSER.parse(source)
    depths = (one.level for token in tokens for one in (token, *(token.children or ())))
    if max(depths, default=0) > MAX_DEPTH:
        return StyledText(source)
    renderer = _Renderer(source)
    renderer.blocks(SyntaxTreeNode(tokens).children, "\n\n")
    rendered = StyledText(renderer.text, sorted(renderer.spans))
    return rendered if rendered.text.strip() else StyledText(source)


def split(whole: StyledText) -> list[StyledText]:
    """Split into messages that fit, between paragraphs, lines or words where possible."""
    return [part for part in _parts(whole) if part.text.strip()]


def _parts(whole: StyledText) -> Iterator[StyledText]:
    start = 0
    while start < len(whole.text):
        units = whole.text[start : start + MAX_MESSAGE_LENGTH].encode("utf-16-le")
        room = units[: MAX_MESSAGE_LENGTH * 2].decode("utf-16-le", errors="ignore")
        spans = sorted(whole.between(start, start + len(room)).spans)
        if len(spans) > MAX_SPANS:
            room = room[: max(spans[MAX_SPANS].start, 1)]
        length = len(room)
        if start + length < len(whole.text):
            gaps = ("\n\n", "\n", ". ", " ")
            cuts = (at + len(gap) for gap in gaps if (at := room.rfind(gap)) > len(room) // 2)
            length = next(cuts, length)
        yield whole.between(start, start + len(room[:length].rstrip()))
        start += length


class _Renderer:
    def __init__(self, source: str) -> None:
        self.lines = source.split("\n")
        self.text = ""
        self.spans: list[Span] = []
        self.indent = ""
        self.quoting = False

    def blocks(self, nodes: Sequence[SyntaxTreeNode], gap: str) -> None:
        for index, node in enumerate(nodes):
            if index:
                self.text += gap + self.indent
            self.write(node)

    def write(self, node: SyntaxTreeNode) -> None:
        start = len(self.text)
        match node.type:
            case "text":
                self.text += node.content
            case "softbreak" | "hardbreak":
                self.text += "\n" + self.indent
            case "hr":
                self.text += "———"
            case "code_inline":
                self.text += node.content
                self.style(start, "code")
            case "fence" | "code_block":
                self.text += node.content.rstrip("\n")
                self.style(start, "pre", node.info.strip().partition(" ")[0])
            case "table":  # Telegram has none, and in a fixed width the source reads well
                self.text += "\n".join(self.lines[slice(*node.map or (0, 0))])
                self.style(start, "pre")
            case "bullet_list" | "ordered_list":
                self.blocks(node.children, "\n")
            case "list_item":
                self.item(node)
            case "blockquote":
                self.quote(node)
            case "link" | "image":
                self.link(node)
            case "strong" if node.markup == "__":  # far more often a name such as __init__
                self.text += "__"
                self.inline(node)
                self.text += "__"
            case kind:
                self.inline(node)
                if kind in _STYLES:
                    self.style(start, _STYLES[kind])

    def inline(self, node: SyntaxTreeNode) -> None:
        for child in node.children:
            self.write(child)

    def item(self, node: SyntaxTreeNode) -> None:
        self.text += f"{node.info}{node.markup} " if node.info else "• "
        outer, self.indent = self.indent, self.indent + "   "
        self.blocks(node.children, "\n")
        self.indent = outer

    def quote(self, node: SyntaxTreeNode) -> None:
        start, nested, self.quoting = len(self.text), self.quoting, True
        self.blocks(node.children, "\n\n")
        self.quoting = nested
        if not nested:  # Telegram's quotes do not nest
            self.style(start, "blockquote")

    def link(self, node: SyntaxTreeNode) -> None:
        start, address = len(self.text), str(node.attrs.get("href") or node.attrs.get("src") or "")
        self.inline(node)
        if (label := self.text[start:]) == address or not address:
            return
        if label.strip() and _WEB_LINK.match(address):
            self.style(start, "text_link", address)
        else:
            self.text += f" ({address})" if label else address

    def style(self, start: int, style: str, detail: str = "") -> None:
        if self.text[start:].strip():
            self.spans.append(Span(start, len(self.text), style, detail))
