from pathlib import Path

from bus.base.agents import HERMES
from bus.core import file_store
from tests.dispatcher.agents.test_live import answer, send


def test_hermes_attaches_its_own_files_by_naming_them(hire, rig, model):
    project = hire("hermes", attempts=1)
    (drawn := HERMES.folder(rig.env) / "cache/images").mkdir(parents=True, exist_ok=True)
    own = [project / "my report.csv", drawn / "cat.png"]
    for path in (*own, secret := HERMES.folder(rig.env) / "secret"):
        path.write_text(path.name)
    (project / "link").symlink_to(secret)
    named = [*own, secret, project / "link", Path(project, "missing")]
    model.script = lambda _: "\n".join(
        ["Here.", "[[as_document]]", *(f"MEDIA:{one}" for one in named)]
    )

    text = answer(rig, message := send(rig, "Report"))
    files = rig.show(message.task).messages[0].response_files
    assert [b"".join(file_store.read(rig.person, file)) for file in files] == [
        b"my report.csv",
        b"cat.png",
    ]
    assert text.startswith("Here.\n\n[Not attached: ")
    assert text.count("outside the agent's own folders") == 2
    assert "missing (No such file or directory)" in text
