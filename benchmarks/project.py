"""A git repository of many small files, for bots to change."""

from benchmarks.harness import isolated, output

LINES = 200


def make(folder, files):
    for number in range(files):
        (file := folder / f"part{number % 40}/file{number}.py").parent.mkdir(0o755, True, True)
        file.write_text("".join(f"value_{line} = {number} + {line}\n" for line in range(LINES)))
    for words in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "Begin")):
        git(folder, *words)


def git(folder, *words):
    identity = "-c", "user.name=Bench", "-c", "user.email=bench@example.com"
    return output(["git", "-C", folder, *identity, *words], env=isolated(folder.parent))
