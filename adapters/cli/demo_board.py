"""Sample cards and threads for `bus demo --serve`, with shell scripts as bots."""

from adapters.cli import demo_repository
from adapters.client import Client

SETTINGS = """
[boards.shop]
[boards.api]
[boards.docs]
workflow = "staged"
stages.refine.bot = "scoper"
stages.develop.bot = "writer"
stages.validate.bot = "checker"

[bots.builder]
description = "Hands out two jobs, and waits for them"
command = ["sh", "-c", '''
bus ask linter "Lint the changed files" >&2 && bus ask tester "Run the checkout tests"
''']

[bots.linter]
command = ["echo", "Nothing to mend."]

[bots.tester]
description = "Takes five minutes, and keeps a log"
command = ["sh", "-c", '''
for n in $(seq 300); do echo "checkout test $n of 300 passed" >&2; sleep 1; done
echo "All **300** tests pass."
''']

[bots.migrator]
description = "Asks a person before it goes on"
command = ["sh", "-c", '''
answer=$(bus question "412 orders have no currency. What should they get?" --choice EUR --choice USD) || exit
echo "Migrated. The old orders got: $answer"
''']

[bots.planner]
description = "Has its plan reviewed"
command = ["sh", "-c", '''
bus review - <<'PLAN'
# Rate limits for the public API
Give each key a **token bucket**, so that one client cannot starve the rest.

1. Keep the buckets in Redis, refilled at 100 requests a minute.
2. Answer `429` with `Retry-After` when a bucket is empty.
3. Only log for the first week, then enforce.
PLAN
''']

[bots.scoper]
command = ["printf", '''
## Refined
A newcomer should get from install to a first order in five minutes.

## Scope
- [ ] Put the install command first
- [ ] Add a worked example
- [ ] Move the options to the reference
''']

[bots.writer]
command = ["sh", "-c", "sleep 3; echo Rewrote the page, as the scope says."]

[bots.checker]
command = ["sh", "-c", "sleep 3; bus verdict pass >&2; echo Each criterion is met."]
"""

# Project, title, and the bot that starts on it.
_CARDS = (
    ("shop", "Gift cards at checkout", None),
    ("api", "Retire the v1 search endpoint", None),
    ("docs", "Explain webhooks and their retries", None),
    ("api", "Store a currency on every order", "migrator"),
    ("api", "Rate limits for the public API", "planner"),
    ("shop", "One-page checkout", "builder"),
    ("shop", demo_repository.TITLE, "coder"),
)
# Host, project, title, branch, last message, and the last event.
_THREADS = (
    ("codex", "api", "Upgrade to PostgreSQL 17", "pg-17", "Staging runs on it.", "archived"),
    ("gemini", "shop", "Resize photos on upload", "photos", "Pages are 40% lighter.", "archived"),
    ("codex", "api", "Paginate the orders list", "cursors", "Cursors work. Ready to merge.", "idle"),
    ("claude", "shop", "Fix the flaky cart test", "cart-race", "It was a race in the price cache.", "idle"),
)  # fmt: skip


def fill(bus: Client) -> None:
    for host, board, title, branch, message, last_event in _THREADS:
        fields = {"title": title, "board": board, "branch": branch, "message": message}
        for event in ("started", last_event):
            bus.write("thread", event=event, id=branch, source=host, **fields)
    bus.write("note", id="cart-race", text="Fixed. Please look at the new lock.")
    for board, title, bot in _CARDS:
        bus.write("add", title=title, board=board, bot=bot)
    guide = bus.write("add", title="A shorter quick start", body="It takes too long.", board="docs")
    bus.write("advance", id=guide["id"])
