"""A workshop whose coder also takes work that is sent back, and helpers to merge that work."""

from bus.core import checkouts, merges
from bus.core.lookup import task
from bus.work import merging
from tests.rig import PATIENCE
from tests.staged_board import git
from tests.workshop import Workshop

# It saves what the bus tells it, and then runs the test's `mend` script.
CODER = """if [ "$BUS_FROM" = bus ]; then cat >> {0}/told; sh -e {0}/mend; else sh -e; fi"""
# It fails while a file named `bad` exists, and blocks while the test has made `hold`.
VERIFY = """git rev-parse HEAD >> {0}/tried
while [ -e {0}/hold ]; do sleep 0.02; done
if [ -e bad ]; then echo "bad is here"; exit 3; fi
git rev-parse HEAD >> {0}/verified
"""
KEEP_BOTH = "sed -i.old -E '/^(<<<<<<<|=======|>>>>>>>)/d' shared && rm shared.old"


class MergeShop(Workshop):
    def configure(self, board="", coder="", more=""):
        folder = self.rig.folder
        (folder / "coder").write_text(CODER.format(folder))
        (folder / "verify").write_text(VERIFY.format(folder))
        self.mend_with("true")
        self.rig.configure(
            f'{more}\n[boards.app]\npath = "{self.app}"\nverify = "sh {folder}/verify"\n{board}\n'
            f'[bots.coder]\ncommand = "sh {folder}/coder"\nworktree = true\nretry_delay = 0\n'
            f"attempts = 1\n{coder or 'concurrency = 4'}\n"
        )
        return self

    def open(self, *args, **settings):
        self.configure(*args, **settings).rig.serve()
        return self

    def mend_with(self, script):
        (self.rig.folder / "mend").write_text(script)

    def read(self, name):
        file = self.rig.folder / name
        return file.read_text() if file.exists() else ""

    def hold_verify(self):
        """Make `verify` block, until the returned function is called."""
        (self.rig.folder / "hold").touch()
        return (self.rig.folder / "hold").unlink

    def queue(self, *messages, **options):
        return self.rig.person(merging.merge, [one.task for one in messages], **options)

    def ended(self, *messages):
        return self.rig.person.block(
            merging.await_merges, [one.task for one in messages], timeout=PATIENCE
        )

    def merge(self, message, **options):
        self.queue(message, **options)
        return self.ended(message)[0]

    def shown(self, message):
        return self.rig.system(lambda tx: merges.of(tx, task(tx, message.task)))

    def reaches(self, message, state, words=""):
        def found():
            merge = self.shown(message)
            return merge and merge.state == state and words in merge.summary and merge

        return self.rig.until(found)

    def state(self, message):
        return self.rig.system(lambda tx: checkouts.of(tx, task(tx, message.task)).state)

    def files(self, ref="main"):
        return git(self.app, "ls-tree", "-r", "--name-only", ref).split("\n")

    def tip(self, ref="main"):
        return git(self.app, "rev-parse", ref)

    def branch(self, message):
        return self.rig.show(message.task).branch


def snapshot(folder):
    """Every file of a checkout, and what is staged."""
    files = {
        path: path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if ".git" not in path.parts and not path.is_dir()
    }
    return files, git(folder, "ls-files", "--stage")
