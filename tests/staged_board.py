"""A staged board in a git repository, for the tests of stages and of task files."""

import subprocess

from bus.board import cards, stage_actions
from bus.settings.boards import Gates
from bus.work import leases, messages

GATES = tuple(Gates.model_fields)
REFINEMENT = "## Refined\nIt should greet.\n\n## Scope\n- [ ] Write hello.txt"


def git(folder, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    command = ["git", "-C", folder, *identity, "-c", "commit.gpgsign=false", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def repository(folder):
    folder.mkdir()
    git(folder, "init", "-b", "main")
    (folder / "README.md").write_text("An app.\n")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Begin")
    return folder


class Board:
    """Unless `bot` says otherwise, its bot pulls its work, so the test plays that part."""

    def __init__(self, rig, settings="", *, auto=(), bot="attempts = 1", workflow="staged"):
        self.rig = rig
        self.path = rig.folder / "app"
        self.path.mkdir(exist_ok=True)
        gates = "\n".join(f'gates.{gate} = "auto"' for gate in auto)
        rig.configure(
            f'[boards.app]\npath = "{self.path}"\nworkflow = "{workflow}"\nbot = "coder"\n'
            f"{gates}\n{settings}\n[bots.coder]\nretry_delay = 0\n{bot}\n"
        )
        self.coder = rig.agent("coder")

    def add(self, title="Greet", body="Say hello."):
        return self.rig.person(cards.add, title, body, board="app").id

    def advance(self, id, *args, **options):
        return self.rig.person(stage_actions.advance, id, *args, **options)

    def claim(self):
        claims, _ = self.coder(leases.take, 1)
        return claims[0] if claims else None

    def answer(self, text="Done.", *, verdict=None, findings=""):
        """Do the next stage, and give the prompt that it had."""
        claim = self.claim()
        if verdict:
            self.coder(stage_actions.verdict, verdict, findings)
        self.coder(messages.reply, claim.id, text, claim.run)
        return claim.body

    def card_in(self, column):
        """A new card, taken through manual gates until it rests in the column."""
        id = self.add()
        while self.rig.show(id).column != column:
            if stage := self.advance(id).stage:
                text = REFINEMENT if stage == "refine" else "Done."
                self.answer(text, verdict="pass" if stage == "validate" else None)
        return id

    def place(self, id):
        """Its column, and the button that it shows."""
        card = self.rig.show(id)
        return card.column, card.gate and card.gate.choices[0]
