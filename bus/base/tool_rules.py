"""The rules of `allowed_tools` and `denied_tools`, such as `Bash(git *)` or `Edit(src/**)`.

They are spelt as Claude Code spells them, whatever the program. Where a request is hard to read,
an allowing rule covers less and a denying rule covers more.
"""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bus.base import shell
from bus.base.permissions import PermissionRequest
from bus.base.text import visible

NAMES = {"command": "Bash", "edit": "Edit", "read": "Read", "fetch": "WebFetch"}
LONGEST_RULE = 1000
# Copilot's and Gemini's own names. Their rules for commands are prefixes.
_ALIASES = {"shell": "command", "run_shell_command": "command", "write": "edit"}
_KINDS = {name: kind for kind, name in NAMES.items()} | _ALIASES
# Whoever edits these can make a program run commands, or allow itself more.
_GUARDED = re.compile(
    r"/(\.(git|claude|codex|gemini|copilot|hermes|opencode|agents|mcp\.json|claude\.json)"
    r"|opencode\.jsonc?|\.github/(hooks|copilot|extensions|mcp\.json))(/|$)",
    re.IGNORECASE,
)
_RULE = re.compile(r"([^()]+)\((.*)\)", re.DOTALL)
_ESCAPE = r"\\[()*?\[\\]"
_HOST = re.compile(r"https?://([a-z0-9.-]+)(:[0-9]+)?([/?#]|\Z)", re.IGNORECASE)


def split(rule: str) -> tuple[str, str | None]:
    """Return a rule's tool, and its pattern if it has one."""
    found = _RULE.fullmatch(rule)
    return (found[1], found[2]) if found else (rule, None)


def allows(rules: Sequence[str], request: PermissionRequest, cwd: Path, home: Path) -> bool:
    """Whether the rules cover all of a request. `home` is the bus's own folder."""
    patterns = patterns_for(rules, request)
    if request.kind in ("edit", "read") and request.targets:
        for path in paths(request, cwd):
            if request.kind == "edit" and is_guarded(path, cwd, home):
                covered = _path_pattern(path) in patterns  # only a rule for that very file
            else:
                covered = any(one is None or _path_matches(one, path, cwd) for one in patterns)
            if not covered:
                return False
        return True
    if None in patterns:
        return True
    given = list(filter(None, patterns))
    covers = _command_allowed if request.kind == "command" else _target_matches
    return bool(request.targets) and all(covers(given, target) for target in request.targets)


def denies(rules: Sequence[str], request: PermissionRequest, cwd: Path) -> bool:
    """Whether a rule covers any part of a request."""
    patterns = patterns_for(rules, request)
    if None in patterns:
        return True
    given = list(filter(None, patterns))
    if request.kind in ("edit", "read"):
        spelt = [Path(os.path.normpath(cwd / target)) for target in request.targets]
        given = _widened(given, cwd)
        return any(_path_matches(one, p, cwd) for one in given for p in spelt + paths(request, cwd))
    if request.kind == "command":
        parts = [part for target in request.targets for part in shell.possible_commands(target)]
        return any(_command_matches(one, part) for one in given for part in parts)
    return any(_target_matches(given, target) for target in request.targets)


def narrowest(request: PermissionRequest, cwd: Path) -> list[str]:
    """Return the rules that cover a request and as little else as can be. There may be none."""
    name = NAMES.get(request.kind, request.tool)
    if request.kind == "other" and (name in _KINDS or not re.fullmatch(r"[\w.-]+", name)):
        return []
    if request.kind in ("edit", "read"):
        patterns = [*map(_path_pattern, paths(request, cwd))]
    elif request.kind == "fetch":
        patterns = [_domain(url) or _escape(url) for url in request.targets]
    else:
        patterns = [_escape(target.strip()) for target in request.targets]
    rules = [f"{name}({pattern})" for pattern in dict.fromkeys(patterns)]
    if request.kind == "other" and not rules:
        return [name]
    readable = all(len(rule) <= LONGEST_RULE and visible(rule) == rule for rule in rules)
    return rules if readable and all(patterns) else []


def under(folder: Path) -> list[str]:
    """Return the rules for reading and editing what is in a folder."""
    return [f"{name}({_path_pattern(folder)}/**)" for name in ("Read", "Edit")]


def for_program(
    allowed: Sequence[str], denied: Sequence[str], writing_tools: Sequence[str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the rules that a program can apply as they are meant. It must ask about the rest.

    `writing_tools` shows how it spells its own rules, if it has any.
    """
    if not writing_tools:
        return allowed, denied
    if "Edit" in writing_tools:  # Claude Code splits its flag at a parenthesis, even if escaped
        return [rule for rule in allowed if not re.search(rf"{_ESCAPE}|\n", rule)], denied
    own = [rule for rule in (*allowed, *denied) if split(rule)[0] not in NAMES.values()]
    if not set(denied) <= set(own):  # it must not allow by itself what only the bus would deny
        allowed = []
    return [rule for rule in allowed if rule in own], [rule for rule in denied if rule in own]


def denied_reads(rules: Sequence[str], cwd: Path) -> list[str]:
    """Return absolute globs for all that the `Read` rules deny, and perhaps more.

    A character that a program might give a meaning to becomes a `*`.
    """
    patterns = patterns_for(rules, PermissionRequest("", "Read", "read", (), ""))
    globs = []
    for pattern in _widened([one or "//**" for one in patterns], cwd):
        base, parts = _anchored(pattern, cwd)
        names = (*base.parts[1:], *parts)
        plain = (name if name == "**" else re.sub(r"[^\w.-]+", "*", name) for name in names)
        glob = os.path.normpath(Path("/", *plain))
        globs += [glob, f"{glob.removesuffix('/**').rstrip('/')}/**"]
    return list(dict.fromkeys(globs))


def limits_editing(rule: str, writing_tools: Sequence[str]) -> bool:
    """Whether a rule says what may be edited, unlike one that only adds a single file."""
    name, pattern = split(rule)
    one_file = pattern and pattern.startswith("//") and len(_fixed_parts(pattern)) == 1
    return (name == "Edit" or name in writing_tools) and not one_file


def paths(request: PermissionRequest, cwd: Path) -> list[Path]:
    """Return the files that a request would really reach, with links and `..` resolved."""
    return [Path(os.path.realpath(cwd / target)) for target in request.targets]


def is_guarded(path: Path, cwd: Path, home: Path) -> bool:
    """Whether a file belongs to git, to an agent program's settings, or to the bus itself."""
    if path.is_relative_to(home):
        top, *rest = path.relative_to(home).parts or ("",)
        if top in ("work", "worktrees"):
            return bool(_GUARDED.search("/".join(["", *rest])))
        if cwd == home or not (cwd.is_relative_to(home) and path.is_relative_to(cwd)):
            return True
    return bool(_GUARDED.search(f"/{path.relative_to(cwd) if path.is_relative_to(cwd) else path}"))


def patterns_for(rules: Sequence[str], request: PermissionRequest) -> list[str | None]:
    """Return the pattern of each rule for the request's tool. None stands for any use of it."""
    found: list[str | None] = []
    for name, pattern in map(split, rules):
        if name in _KINDS:
            applies = _KINDS[name] == request.kind
        else:  # a rule for an MCP server covers its tools
            server = name.startswith("mcp__") and name.count("__") == 1
            applies = _wildcard(name, request.tool) or (
                server and request.tool.startswith(f"{name}__")
            )
        if applies and pattern and _ALIASES.get(name) == "command":
            found.append(_escape(re.sub(r"[: ]\*$", "", pattern)) + " *")
        elif applies:
            found.append(None if pattern == "*" else pattern)
    return found


def _command_allowed(patterns: Sequence[str], command: str) -> bool:
    """Whether a rule spells out the whole command, or else each command in it has a rule."""
    if any(_fixed_parts(pattern) == [command.strip()] for pattern in patterns):
        return True
    parts = shell.plain_commands(command)
    return bool(parts) and all(any(_command_matches(one, p) for one in patterns) for p in parts)


def _command_matches(pattern: str, command: str) -> bool:
    if pattern.endswith((":*", " *")):  # with any arguments, or none
        return _wildcard(pattern[:-2], command) or _wildcard(f"{pattern[:-2]} *", command)
    return _wildcard(pattern, command)


def _target_matches(patterns: Sequence[str], target: str) -> bool:
    return any(
        _wildcard(one.lower(), _domain(target))
        if one.startswith("domain:")
        else _wildcard(one, target)
        for one in patterns
    )


def _widened(patterns: Sequence[str], cwd: Path) -> list[str]:
    """Return denying patterns, with where each one's links lead, and a bare name at any depth."""
    anchored = (_anchored(pattern, cwd) for pattern in patterns)
    real = [f"/{os.path.realpath(base.joinpath(*parts))}" for base, parts in anchored]
    return [*patterns, *real, *(f"**/{one}" for one in patterns if "/" not in one.rstrip("/"))]


def _anchored(pattern: str, cwd: Path) -> tuple[Path, Sequence[str]]:
    """Return a pattern's folder and its parts. `//` is the root, and `~/` the user's home."""
    if pattern.startswith("//"):
        base = Path("/")
    else:
        base = Path.home().resolve() if pattern.startswith("~/") else cwd
    return base, Path(pattern.removeprefix("~/").lstrip("/")).parts


def _path_matches(pattern: str, path: Path, cwd: Path) -> bool:
    """Match a file, or a folder above it."""
    base, parts = _anchored(pattern, cwd)
    if not path.is_relative_to(base):
        return False
    names = path.relative_to(base).parts
    reached = {0}  # how many of the names the pattern so far may have matched
    for part in parts:
        if part == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and _wildcard(part, names[at])}
    return bool(reached)


def _wildcard(pattern: str, text: str) -> bool:
    """Match with `*` as the only wildcard."""
    parts = (re.sub(r"[*?\[]", r"[\g<0>]", part) for part in _fixed_parts(pattern))
    return fnmatchcase(text, "*".join(parts))


def _fixed_parts(pattern: str) -> list[str]:
    """Return the texts between a pattern's wildcards, with their escapes undone."""
    parts = [""]
    for piece in re.findall(f"{_ESCAPE}|.", pattern, re.DOTALL):
        if piece == "*":
            parts.append("")
        else:
            parts[-1] += piece[-1]
    return parts


def _escape(text: str, special: str = r"[()*\\]") -> str:
    return re.sub(special, r"\\\g<0>", text)


def _path_pattern(path: Path) -> str:
    return _escape(f"/{path}", r"[()*?\[\\]")


def _domain(url: str) -> str:
    host = _HOST.match(url)
    return f"domain:{host[1].lower()}" if host else ""
