import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.base import words
from bus.errors import Invalid


def finds(typed, text, *, whole=True):
    query = words.parse(typed)
    return bool(query) and not words.missing(words.whole(query) if whole else query, [text])


def marked(typed, text):
    line, marks = words.excerpt(words.parse(typed), [text])
    return [line[start:end] for start, end in marks]


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("CAFE creme", "Crème au café"),
        ("café", "cafe\u0301"),
        ("strasse lodz", "Straße in Łódź"),
        ("istanbul", "İSTANBUL"),
        ("οδος", "ΟΔΌΣ"),
        ("елка", "Ёлка"),
        ("كتب", "كَتَبَ"),
        ("हिन्दी", "यह हिन्दी है।"),
        ("数据库", "请检查数据库连接"),
        ("库", "请检查数据库连接"),
        ("データ", "ﾃﾞｰﾀベースを確認"),
        ("api 连接", "请检查API连接"),
        ("ฐานข้อมูล", "กรุณาตรวจสอบฐานข้อมูลด้วย"),
        ("데이터베이스", "데이터베이스를 확인"),
        ("🚀", "Shipped🚀\ufe0f"),
        ("“rate limit”", "the Rate\n  limit."),
        ("user_id", "self.user_id = 1"),
        ("failed", "\x1b[31mFAILED\x1b[0m"),
        ('NOT "a (b* OR', "a, b, or not"),
    ],
)
def test_what_is_typed_finds_its_other_spellings(typed, text):
    assert finds(typed, text)
    assert marked(typed, text)


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("cat", "concat cats"),
        ('"limit rate"', "rate limit"),
        ("数据库", "数据 和 库"),
        ("かき", "かぎ"),
        ("ข้าว", "ขาว"),
        ("दिन", "दान"),
    ],
)
def test_other_words_are_not_found(typed, text):
    assert not finds(typed, text)


def test_only_an_unfinished_word_may_go_on():
    typed = "deplo", '"deplo"', "deplo.", "the-dep", "ploy"
    found = [finds(one, "the deployment", whole=False) for one in typed]
    assert found == [True, False, False, True, False]


def test_an_excerpt_is_one_safe_line_from_around_the_match():
    text = "Größe ﬁ " * 5000 + "the\nNÉEDLE\x07 " + "after " * 100
    line, _ = words.excerpt(words.parse("needle"), ["Other", text])
    assert marked("needle", text) == ["NÉEDLE"]
    assert line[0] == line[-1] == "…"
    assert line.isprintable()
    assert len(line) <= words.EXCERPT + 2


def test_any_run_of_a_texts_words_is_found_in_it():
    random = Random(1)
    for _ in range(500):
        text = "".join(random.choices("aAbéß1 \n_-'*数据のกัहि🚀\u0301\0", k=30))
        found = words.split(words.fold(text))
        start = random.randrange(len(found))
        assert finds(f'"{" ".join(found[start : start + 3])}"', text), text


SYNTAX = st.sampled_from([*"\"“”'*():&|!^-+#@~\\ \0", "AND", "NOT", "NEAR", "数据", "é", "ﬁ"])
TYPED = st.lists(SYNTAX | st.text(max_size=4), max_size=12).map("".join)


@settings(max_examples=500)
@given(TYPED)
def test_whatever_is_typed_is_plain_words_that_find_it(typed):
    query = words.parse(typed)
    assert all(one.words for one in query)
    # No store's query syntax is left, so a word needs no escaping.
    assert all(c.isalnum() or not c.isascii() for one in query for c in "".join(one.words))
    assert not words.missing(words.whole(query), [typed])
    line, marks = words.excerpt(query, [typed])
    assert all(0 <= start <= end <= len(line) for start, end in marks)


@given(st.lists(TYPED.map(lambda text: re.sub('["“”„«»「」]', "", text)), max_size=4))
def test_the_order_of_what_is_typed_makes_no_difference(parts):
    assert set(words.parse(" ".join(parts))) == set(words.parse(" ".join(parts[::-1])))


def test_a_long_query_is_refused():
    with pytest.raises(Invalid, match="at most 1,000 characters"):
        words.parse("a " * 501)
