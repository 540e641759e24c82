import json
import re

from hypothesis import example, given
from hypothesis import strategies as st

from adapters.plannotator import page, release


@given(st.dictionaries(st.text(max_size=20), st.text(max_size=50), max_size=5))
@example({"theme": "</script><script>alert(1)</script>", "\\1": "<!--"})
def test_any_preferences_come_back_as_data(rig, cookies):
    release.folder(rig.home).mkdir(parents=True, exist_ok=True)
    page.save_preferences(rig.home, cookies)
    html = page.sandboxed(b"<!DOCTYPE html><title>Plan</title>", "key", rig.home).body.decode()
    script = re.fullmatch(r"(?s)<!DOCTYPE html><script>(.*)</script><title>Plan</title>", html)[1]
    literal = re.search(r"const given = (.*);\n", script)[1]
    assert "<" not in literal
    assert cookies.items() <= json.loads(literal)["cookies"].items()
