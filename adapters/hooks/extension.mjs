// Written by `bus install copilot`. Wakes an idle session when the bus has news for it.
import { exec } from "node:child_process";
import { joinSession } from "@github/copilot-sdk/extension";

const session = await joinSession();

// A second waiter for the session exits at once, and prints nothing.
session.on("session.idle", () => {
  const waiter = exec(COMMAND, (_, prompt) => prompt && session.send({ prompt }));
  waiter.stdin.on("error", () => {}); // `bus` may have been uninstalled
  waiter.stdin.end(JSON.stringify({ sessionId: session.sessionId, stopReason: "end_turn" }));
});
