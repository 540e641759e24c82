"""`bus install` and `--remove` are all or nothing, wherever they fail."""

import errno
import os
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest

from adapters.cli.setup import TARGETS
from adapters.hermes import installing
from adapters.journal import all_or_nothing
from bus.errors import BusError, ConfigError

OWN_FILES = {
    ".claude/settings.json": '{"theme": "dark"}',
    ".codex/config.toml": 'model = "mine"\n',
    ".copilot/mcp-config.json": '{"other": 1}',
    ".gemini/settings.json": '{"theme": "dark"}',
    ".hermes/config.yaml": "plugins:\n  enabled: [kanban-context]\n",
    ".hermes/plugins/kanban-context/plugin.yaml": "name: kanban-context\n",
    ".hermes/profiles/ops/config.yaml": "model: mine\n",
}


@pytest.fixture
def user(rig, tmp_path, monkeypatch):
    """A person's home folder, with settings of their own for each program."""
    folder = tmp_path / "user"
    for name, text in OWN_FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in [name for name in os.environ if name.endswith(("_HOME", "_CONFIG_DIR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setattr(installing, "_hermes_package", lambda: None)
    rig.configure()
    return folder


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.suffix != ".lock")
    return {path: (path.is_file() and path.read_bytes(), path.lstat().st_mode) for path in paths}


def fail_once(patch, nth, error):
    calls = count()

    def failing(real, *args, **options):
        if next(calls) == nth:
            raise error
        return real(*args, **options)

    for name in ("mkdir", "rename", "replace"):
        patch.setattr(os, name, partial(failing, getattr(os, name)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Full"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_changes_nothing(rig, user, target, error):
    module = import_module(TARGETS[target])
    for act in module.install, module.remove:
        before = contents(user, rig.home.path)
        for nth in count():
            try:
                with pytest.MonkeyPatch.context() as patch:
                    fail_once(patch, nth, error)
                    act(rig.home.path)
                break
            except (BusError, KeyboardInterrupt):
                assert contents(user, rig.home.path) == before, nth
        assert nth > 0
        assert contents(user, rig.home.path) != before
        assert not list(user.rglob(".bus-*"))


def test_a_read_only_file_is_named_and_nothing_is_installed(rig, user):
    (user / ".codex/config.toml").chmod(0o444)
    before = contents(user)
    with pytest.raises(ConfigError, match=r"Nothing was changed.*config\.toml: it is read-only"):
        import_module(TARGETS["codex"]).install(rig.home.path)
    assert contents(user) == before


def test_a_move_between_file_systems_can_be_undone(user, monkeypatch):
    rename = os.rename

    def within_a_folder(source, target):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Another file system")
        rename(source, target)

    def move(then):
        with all_or_nothing() as journal:
            journal.move(user / ".hermes/plugins", user / "moved")
            then()

    monkeypatch.setattr(os, "rename", within_a_folder)
    before = contents(user)
    with pytest.raises(ZeroDivisionError):
        move(lambda: 1 / 0)
    assert contents(user) == before
    move(list)
    assert (user / "moved/kanban-context/plugin.yaml").exists()
    assert not (user / ".hermes/plugins").exists()
