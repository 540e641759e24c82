"""Render a status report's JSON as text, for terminals, chats and agents."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bus.base import cost_text
from bus.base.text import one_line, pluralize
from bus.base.times import ago, format_duration

Json = dict[str, Any]
Paint = Callable[[str, str], str]  # text, and one of "good", "bad", "warn", "dim" and "bold"
MAX_ITEMS = 5
NEED_NAMES = {
    "question": "question",
    "permission": "permission",
    "review": "plan",
    "gate": "gate",
    "merge": "diff",
    "prompt": "prompt",
    "failure": "failure",
    "dead letter": "dead letter",
}


def render(report: Json, paint: Paint = lambda text, _: text, width: int = 100) -> str:
    return "\n".join(_Renderer(report, paint, width).lines())


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def changes(work: Json) -> str:
    """Describe a task's branch in a line."""
    if work["state"] == "empty":
        return f"{work['branch']}: no changes"
    into = f" into {work['base']}" if work["base"] else ""
    state = {"merged": f"merged{into}", "discarded": "discarded"}.get(
        work["state"], f"not merged{into}"
    )
    counts = f"{pluralize(work['files'], 'file')}, +{work['added']:,} -{work['removed']:,}"
    return f"{work['branch']}: {counts}, {state}"


def card_state(card: Json) -> str:
    """Return a card's state. With unmerged work on it or under it, it is answered, not done."""
    is_unmerged = (card.get("changes") or {}).get("state") == "unmerged"
    is_open = is_unmerged or card.get("unmerged_children")
    return "answered" if card["state"] == "done" and is_open else str(card["state"])


def card_work(card: Json) -> list[str]:
    """Return a line for the work on a card's branch, and one for a merge that has not landed it."""
    lines = [changes(card["changes"])] if card.get("changes") else []
    if (merge := card.get("merge")) and merge["state"] != "merged":
        lines.append(f"It {merge['summary']}")
    return [one_line(line, 500) for line in lines]


def describe_need(need: Json) -> str:
    """Say in a line what needs a person."""
    text = one_line(need["text"], 70 if need["decision"] else 200)
    if need["kind"] == "merge":
        return f"{need['task']} {text.removeprefix('It ')}"
    if need["kind"] in ("gate", "prompt"):  # their texts are much the same on every card
        text = f"{one_line(need['title'], 30)} · {text}"
    return f"{need['task'] or ''} {NEED_NAMES[need['kind']]}: {text}".strip()


def count_needs(needs: Json) -> str:
    counts = (pluralize(count, NEED_NAMES[kind]) for kind, count in needs["kinds"].items())
    return f"{'In all' if needs['count_is_exact'] else 'At least'}: {', '.join(counts)}"


class _Renderer:
    def __init__(self, report: Json, paint: Paint, width: int) -> None:
        self.report = report
        self.paint = paint
        self.width = max(width, 60)
        self.shown_needs = report.get("needs_you", {}).get("items", [])[:MAX_ITEMS]

    def lines(self) -> Iterator[str]:
        report, paint = self.report, self.paint
        health = ("● healthy", "good") if report["healthy"] else ("● needs attention", "bad")
        yield f"{paint('Crossbus ' + report['version'], 'bold')}  {paint(*health)}"
        yield ""
        for label, texts in self.summary():
            for index, text in enumerate(texts):
                yield paint(("" if index else label).ljust(11), "dim") + f" {text}"
        for title, style, lines in (
            ("", "", [*self.bots()]),
            ("Stuck", "bad", [*self.stuck()]),
            ("Failing deliveries", "bad", [*self.failing()]),
            ("Needs you", "warn", [*self.needs()]),
            ("Unmerged work", "warn", [*self.unmerged()]),
            ("Alerts", "warn", [*self.alerts()]),
            ("Failing checks", "bad", [*self.failures()]),
        ):
            if lines:
                yield from ["", paint(title, style)] if title else [""]
                yield from lines

    def summary(self) -> Iterator[tuple[str, list[str]]]:
        report, settings = self.report, self.report["settings"]
        yield "Home", [one_line(report["home"], 500)]
        if not report["database"].startswith(report["home"]):
            yield "Database", [report["database"]]
        limits = f"{settings['max_workers']:.0f} workers · {settings['max_hops']:.0f} hops"
        stuck, kept = (format_duration(settings[key]) for key in ("stuck_after", "keep_finished"))
        times = f"stuck after {stuck} · kept for {kept}"
        warnings = [self.paint(text, "warn") for text in self.details("settings")]
        yield "Settings", [f"{limits} · {times}", *warnings]
        yield "Dispatcher", [*map(self.host, report["hosts"])] or [self.host(None)]
        warm = [
            f"{one['bot']} for {one['task']}" for host in report["hosts"] for one in host["warm"]
        ]
        yield "Warm", [one_line(" · ".join(warm), self.width - 12)] if warm else []
        yield "Web board", [text + self.remedy("bus open") for text in self.details("web")]
        yield "Backup", [one_line(text, 500) for text in self.details("backup")]
        yield "Boards", [*self.boards()]
        kept = f"unmerged, on the branches of {', '.join(report.get('kept', ()))}"
        yield "Kept", [one_line(kept, self.width - 12)] if report.get("kept") else []
        counts = report["messages"].items()
        outbox = [f"{n:,} {name}" for name, n in counts if n or name in ("pending", "done")]
        if report["oldest_wait"] is not None:
            outbox.append(f"oldest wait {format_duration(report['oldest_wait'])}")
        yield "Outbox", [" · ".join(outbox)]
        pending, dead = report["deliveries"]["pending"], report["deliveries"]["dead"]
        if dead:
            letters = self.paint(pluralize(dead, "dead letter"), "bad")
            yield "Deliveries", [f"{pending:,} pending · {letters}{self.remedy('bus deliveries')}"]
        elif pending:
            yield "Deliveries", [f"{pending:,} pending"]
        if refused := [*report["turned_away"].items()][-MAX_ITEMS:]:
            names = ", ".join(f"{id} ({one_line(str(who), 30)})" for id, who in refused)
            yield "Turned away", [names + self.remedy("telegram.allowed_users")]
        passing = [check["name"] for check in report["checks"] if check["ok"]]
        others = [name for name in passing if not name.rpartition(": ")[2].startswith("bot ")]
        if commands := len(passing) - len(others):
            passing = [*others, pluralize(commands, "bot command")]
        yield "Checks", [self.paint("✓ ", "good") + one_line(", ".join(passing), self.width - 14)]

    def details(self, name: str) -> Iterator[str]:
        """Yield the detail of a passing check, for each host."""
        for check in self.report["checks"]:
            if check["ok"] and check["name"].rpartition(": ")[2] == name:
                yield check["name"].removesuffix(name) + check["detail"]

    def host(self, host: Json | None) -> str:
        if not host or (host["condition"] == "stopped" and len(self.report["hosts"]) == 1):
            return self.paint("not running", "warn") + self.remedy("bus serve")
        if host["condition"] in ("suspended", "blocked"):  # a failing check gives the remedy
            return f"{self.paint(host['condition'], 'bad')} on {host['host']} · pid {host['pid']}"
        if host["condition"] != "live":
            style = "bad" if host["condition"] == "silent" else "warn"
            state, seen = self.paint(host["condition"], style), self.ago(host["seen_at"])
            return f"{host['host']} {state}, last seen {seen}{self.remedy('bus serve')}"
        up = format_duration(self.report["now"] - host["started_at"])
        busy = f"{host['workers']} of {host['max_workers']} workers busy"
        return f"{self.paint('running', 'good')} on {host['host']} · pid {host['pid']} · up {up} · {busy}"

    def boards(self) -> Iterator[str]:
        boards = sorted(self.report["boards"].items(), key=lambda board: -sum(board[1].values()))
        for name, columns in boards[:MAX_ITEMS]:
            cards = " · ".join(f"{n:,} {column}" for column, n in columns.items() if n)
            yield one_line(f"{name}: {cards or 'nothing open'}", self.width - 12)
        yield from self.more(len(boards), "bus board")

    def bots(self) -> Iterator[str]:
        bots = self.report["bots"]
        if not bots:
            yield "No bots yet." + self.remedy("bus init")
            return
        today = "Today" if any(bot["tokens_today"] for bot in bots) else ""
        rows = [["Bot", "Runs", "Queued", "Running", "Done", "Failed", "Last active", today]]
        for bot in bots:
            counts = bot["queued"], len(bot["running"]), bot["done"], bot["failed"]
            spent = cost_text.used(bot["tokens_today"], bot["cost_today_usd"])
            active = self.ago(bot["active_at"]) if bot["active_at"] else "never"
            rows.append([bot["name"], bot["kind"], *(f"{n:,}" for n in counts), active, spent])
        heading, *lines = table(rows, right=(2, 3, 4, 5))
        yield self.paint(heading, "dim")
        for bot, line in zip(bots, lines, strict=True):
            yield self.paint(bot["name"], "bold") + line[len(bot["name"]) :]
            yield from self.bot_details(bot, alone=len(bots) == 1)

    def bot_details(self, bot: Json, *, alone: bool) -> Iterator[str]:
        most = 20 if alone else 2
        for work in (*bot["running"][:most], *bot.get("delegating", ())[:most]):
            detail = f"; {work['detail']}" if work["detail"] else ""
            took = format_duration(self.report["now"] - work["since"])
            line = f"{work['task']} {one_line(work['title'], 40)} ({took}{detail})"
            yield f"  {self.paint('▸', 'good')} {one_line(line, self.width - 4)}"
            if work.get("step"):
                yield f"    {self.paint(one_line(work['step'], self.width - 4), 'dim')}"
        listed = [item["reason"] for item in self.report["stuck"]]
        listed += [work["detail"] for work in bot.get("delegating", ())]
        if bot["reason"] and bot["reason"] not in listed and (alone or bot["paused"]):
            yield f"  {self.paint(one_line(bot['reason'], 300), 'warn')}{self.remedy(bot['remedy'])}"
        if bot["last_error"]:
            width = 330 if alone else self.width - 2
            error = one_line(f"Last error: {bot['last_error']}", width)
            yield f"  {self.paint(error, 'dim')}"

    def stuck(self) -> Iterator[str]:
        groups: dict[str, list[Json]] = {}
        for item in self.report["stuck"]:
            groups.setdefault(item["reason"], []).append(item)
        for reason, items in list(groups.items())[: MAX_ITEMS * 2]:
            more = " and more" if len(items) > 3 else ""
            refs = ", ".join(item["task"] for item in items[:3]) + more
            yield f"  {refs}: {one_line(reason, 300)}{self.remedy(items[0]['remedy'])}"

    def failing(self) -> Iterator[str]:
        oldest = {one["text"]: one for one in reversed(self.report.get("failing", []))}
        for text, one in list(oldest.items())[-MAX_ITEMS:]:
            tries = f"{pluralize(one['attempts'], 'attempt')}, queued {self.ago(one['since'])}"
            yield f"  {one_line(text, 300)} ({tries}){self.remedy('bus deliveries')}"

    def needs(self) -> Iterator[str]:
        for need in self.shown_needs:
            yield f"  {describe_need(need)}{self.remedy(need['remedy'])}"
        if (needs := self.report.get("needs_you")) and needs["count"] > MAX_ITEMS:
            yield f"  {count_needs(needs)}{self.remedy('bus open')}"

    def unmerged(self) -> Iterator[str]:
        """List the work that is not shown as needing a person."""
        shown = {need["task"] for need in self.shown_needs if need["kind"] == "merge"}
        others = [work for work in self.report.get("unmerged", []) if work["task"] not in shown]
        for work in others[:MAX_ITEMS]:
            remedy = None if work["merge"] else f"bus diff {work['task']}"
            yield f"  {work['task']} {work['summary']}{self.remedy(remedy)}"
        rest = self.report["unmerged_count"] - len(shown) if others else 0
        for line in self.more(rest, "bus board"):
            yield f"  {line}"

    def alerts(self) -> Iterator[str]:
        for alert in self.report["alerts"][:3]:
            when = self.ago(alert["at"]) + (", firing:" if alert.get("firing") else "")
            yield f"  {self.paint(when, 'dim')} {one_line(alert['text'], 300)}"

    def failures(self) -> Iterator[str]:
        for check in self.report["checks"]:
            if not check["ok"]:
                yield f"  {check['name']}: {one_line(check['detail'], 300)}"

    def more(self, total: int, command: str) -> Iterator[str]:
        if total > MAX_ITEMS:
            yield f"and {total - MAX_ITEMS:,} more{self.remedy(command)}"

    def remedy(self, command: str | None) -> str:
        return f"  {self.paint('→', 'dim')} {self.paint(command, 'bold')}" if command else ""

    def ago(self, moment: float) -> str:
        return ago(self.report["now"] - moment)


def told(task: str, bot: str, joined: int | None) -> str:
    """Say what became of a message that was meant for a running turn."""
    if joined:
        return f"It joined the turn of {bot} on {task}, and ends with that turn's answer."
    return f"It could not join a running turn, so {bot} gets it as a follow-up on {task}."
