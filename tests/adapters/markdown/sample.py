"""A task file as Kanban Pilot writes them, with some things of the user's own."""

import hashlib

SCOPE = "- [ ] Write hello.txt\n- [ ] Test it"
HASH = hashlib.sha256(SCOPE.encode()).hexdigest()[:7]


def sample(state="backlog", number=1, keys=""):
    return f"""---
id: TASK-{number:03}
title: Greeter: say hello
type: bug
state: {state}
status: idle
created: 2026-08-27T22:05:{number % 60:02}Z
updated: 2026-08-27T22:46:51Z
scope_hash: {HASH}
{keys}owner: me
---

## Request
Say héllo.
```sh
## a comment
```

## Refined

It should greet.

## Scope
{SCOPE}

## My notes
Keep   this.

## Log
- run:ryag3r1 task:TASK-{number:03} stage:refine result:ok note:"Scoped."
"""
