// Written by `bus install copilot`. Wakes an idle session when the bus has news for it.
import { exec } from "node:child_process";
import { joinSession } from "@github/copilot-sdk/extension";

const session = await joinSession();

function wait() {
  const waiter = exec(COMMAND, (_, prompt) => {
    if (prompt) session.send({ prompt }).then(wait, wait);
  });
  waiter.stdin.end(JSON.stringify({ sessionId: session.sessionId, source: "new" }));
}

wait();
