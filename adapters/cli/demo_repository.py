"""A small git repository for `bus demo --serve`, and a change to it that can be merged."""

import json
import subprocess
import sys
from pathlib import Path

TITLE = "Free shipping over 50 euros"
SETTINGS = f"""
[bots.coder]
description = "Changes the shop's code, in a worktree"
command = ["sh", "-c", '''
cp -R "$BUS_HOME/change/." . && echo "Orders of 50 euros or more now ship free. I added a test."
''']
cwd = "shop"
worktree = true
verify = [{json.dumps(sys.executable)}, "-B", "-m", "unittest"]
"""

_BEFORE = {
    "cart.py": '''\
"""What an order costs, in cents."""

SHIPPING = 490


def total(prices):
    return sum(prices) + SHIPPING
''',
    "README.md": "# Shop\n\nShipping costs 4.90 euros.\n",
}
_AFTER = {
    "cart.py": '''\
"""What an order costs, in cents."""

SHIPPING = 490
FREE_FROM = 5000


def shipping(subtotal):
    return 0 if subtotal >= FREE_FROM else SHIPPING


def total(prices):
    subtotal = sum(prices)
    return subtotal + shipping(subtotal)
''',
    "README.md": "# Shop\n\nShipping costs 4.90 euros, and is free from 50 euros.\n",
    "test_cart.py": """\
import unittest

from cart import total


class Shipping(unittest.TestCase):
    def test_it_is_free_from_fifty_euros(self):
        self.assertEqual(total([4999]), 5489)
        self.assertEqual(total([2500, 2500]), 5000)
""",
}
_CONFIG = {
    "user.name": "Demo",
    "user.email": "demo@example.com",
    "commit.gpgsign": "false",
    "core.hooksPath": ".git/hooks",  # not the user's own
}


def create(home: Path) -> None:
    for folder, files in (("shop", _BEFORE), ("change", _AFTER)):
        (home / folder).mkdir()
        for name, text in files.items():
            (home / folder / name).write_text(text)
    settings = (("config", *item) for item in _CONFIG.items())
    for args in (("init", "-b", "main"), *settings, ("add", "."), ("commit", "-m", "Add the cart")):
        subprocess.run(["git", *args], cwd=home / "shop", check=True, capture_output=True)
