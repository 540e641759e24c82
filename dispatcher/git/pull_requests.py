"""Push a task's branch and open its pull request. Nothing else in the bus pushes.

This runs in the person's own terminal, not the daemon, as that is where their credentials are.
"""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bus.base.run_git import attempt, git
from bus.errors import Refused

LONGEST_BODY = 60_000  # characters; GitHub takes 65,536


def publish(work: Mapping[str, Any], remote: str | None, *, draft: bool) -> str:
    """Take what `describe_work` returns, and return the pull request's address."""
    _check(work)
    folder = Path(work["repository"])
    branch, base = work["changes"]["branch"], work["changes"]["base"]
    remote = remote or _default_remote(folder, base)
    if remote not in git(folder, "remote").split("\n"):
        raise Refused(f"{folder} has no remote {remote!r} to push to. `--remote` names another.")
    ref = f"refs/heads/{branch}"
    _run(folder, "git", "push", "--quiet", "--no-follow-tags", "--", remote, f"{ref}:{ref}")
    head = f"--head={branch}"
    if found := json.loads(_run(folder, "gh", "pr", "list", head, "--state=open", "--json=url")):
        return str(found[0]["url"])
    options = [head, f"--base={base}", f"--title={work['title']}", "--body-file=-"]
    body = work["description"][:LONGEST_BODY]
    created = _run(
        folder, "gh", "pr", "create", *options, *(["--draft"] if draft else []), text=body
    )
    return created.strip().rpartition("\n")[2]


def _check(work: Mapping[str, Any]) -> None:
    task, changes = work["task"], work["changes"]
    if changes["state"] not in ("unmerged", "kept"):
        raise Refused(f"{task} has no unmerged work: it is {changes['state']}.")
    if work["busy"]:
        raise Refused(f"{task}'s work is not finished. Wait for its answer, or cancel it.")
    if not changes["base"]:
        raise Refused(f"{task} started from a tag or a detached commit, so it has no base branch.")
    if work["lead"]:
        raise Refused(f"{task} is part of {work['lead']}. Merge it there, and open one for that.")
    if work["host"]:
        raise Refused(f"{task}'s branch is on {work['host']}, so run this there.")
    if not shutil.which("gh"):
        raise Refused("This needs GitHub's `gh`, which is not on the PATH. Nothing was pushed.")


def _default_remote(folder: Path, base: str) -> str:
    keys = f"branch.{base}.pushRemote", "remote.pushDefault", f"branch.{base}.remote"
    return next(filter(None, (attempt(git, folder, "config", key) for key in keys)), "origin")


def _run(folder: Path, *command: str, text: str = "") -> str:
    """Run a command with the person's hooks and prompts, letting its errors through to them."""
    done = subprocess.run(
        command, cwd=folder, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=False
    )
    if done.returncode:
        raise Refused(f"`{' '.join(command[:3])}` failed, with status {done.returncode}.")
    return done.stdout
