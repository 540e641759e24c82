"""Hermes's side: its `kanban` commands, on a board in a scratch folder."""

import json

from benchmarks.harness import HERMES, check, isolated, output, peer, timed


class Kanban:
    def __init__(self, folder):
        self.command = [peer(HERMES).with_name("hermes"), "kanban"]
        self.options = {"cwd": folder, "env": isolated(folder)}
        self.cards = 0
        self.create()  # makes the database
        self.stats()

    def create(self):
        seconds, _ = self._run("create", "Hello", "--body", "hello", "--assignee", "bob", "--json")
        self.cards += 1
        return seconds * 1000

    def stats(self):
        seconds, said = self._run("stats", "--json")
        check(json.loads(said)["by_status"] == {"ready": self.cards}, "Hermes miscounts its cards")
        return seconds * 1000

    def _run(self, *words):
        return timed(output, [*self.command, *words], **self.options)
