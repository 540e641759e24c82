import os

import pytest

from tests.fakes.model import model as model


@pytest.fixture(autouse=True)
def hermes_root(tmp_path, monkeypatch):
    """An empty ~/.hermes, and a `hermes` that only says where it is installed.

    The installer writes into Hermes's own package, so it must not find the real one.
    """
    for name in list(os.environ):
        if name.startswith(("HERMES_", "MULTI_AGENT_")):
            monkeypatch.delenv(name)
    (root := tmp_path / "user/.hermes").mkdir(parents=True)
    (package := tmp_path / "site/plugins").mkdir(parents=True)
    (package / "__init__.py").touch()
    program = package.parent / "hermes"
    program.write_text(f"#!/bin/sh\necho 'Install directory: {package.parent}'\n")
    program.chmod(0o700)
    monkeypatch.setenv("HOME", str(root.parent))
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return root
