"""Stand-ins for Plannotator's plan review, as a program, and for the site that releases it.

The page does what makes the real one hard to relay: it is one file with inline scripts, calls its
API by absolute paths, listens to an event stream, and keeps its preferences in cookies.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LAUNCHER = f'#!/bin/sh\nexec "{sys.executable}" -I "{__file__}"\n'.encode()
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>'
PAGE = """<!DOCTYPE html><html><head><meta charset="utf-8"><title>Plannotator</title>
<script type="module">
const get = (id) => document.getElementById(id);
get("wizard").hidden = document.cookie.includes("plannotator-permission-mode-configured=true");
get("theme").textContent = document.cookie.match(/(?:^|; )theme=([^;]*)/)?.[1] ?? "light";
get("theme").onclick = () => (document.cookie = "theme=dark; path=/; max-age=31536000");
localStorage.setItem("visited", "yes");
get("picture").setAttribute("src", "/api/image?path=a%20b.svg");
const stream = new EventSource("/api/external-annotations/stream");
stream.onmessage = ({ data }) => (get("news").textContent = data);
for (const name of ["approve", "deny"]) {
  get(name).onclick = async () => {
    const body = JSON.stringify({ feedback: get("feedback").value });
    const headers = { "Content-Type": "application/json" };
    get("news").textContent = (await fetch(`/api/${name}`, { method: "POST", headers, body })).status;
  };
}
get("plan").textContent = (await (await fetch("/api/plan")).json()).plan;
</script></head><body>
<p id="wizard">Welcome</p><pre id="plan"></pre><img id="picture"><p id="news"></p>
<textarea id="feedback"></textarea>
<button id="theme"></button><button id="approve">Approve</button><button id="deny">Send Feedback</button>
"""


class Quiet(BaseHTTPRequestHandler):
    def answer(self, body, kind="application/json", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *_):
        pass


class Review(Quiet):
    def do_GET(self):
        if self.headers["Host"] != f"127.0.0.1:{self.server.server_port}":
            self.send_error(403)
        elif self.path == "/api/plan":
            self.answer(json.dumps({"plan": self.server.plan}))
        elif self.path == "/api/image?path=a%20b.svg":
            self.answer(PICTURE, "image/svg+xml")
        elif self.path == "/api/external-annotations/stream":
            self.answer("data: streaming\n\n", "text/event-stream")
            threading.Event().wait()
        elif self.path == "/test/self":
            seen = {"pid": os.getpid(), "port": self.server.server_port, "env": dict(os.environ)}
            self.answer(json.dumps(seen | {"headers": list(map(str.lower, self.headers))}))
        else:
            self.answer(PAGE, "text/html")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        if self.path == "/test/leave":
            os._exit(0)
        if self.path not in ("/api/approve", "/api/deny"):
            self.send_error(404)
            return
        self.answer('{"ok": true}')
        denial = {"behavior": "deny", "message": f"NOT APPROVED.\n\n{body.get('feedback')}"}
        decision = denial if self.path == "/api/deny" else {"behavior": "allow"}
        print(json.dumps({"hookSpecificOutput": {"decision": decision}}), flush=True)
        threading.Timer(1.5, os._exit, [0]).start()


class Releases(ThreadingHTTPServer):
    """Like GitHub, it sends each download on to another address."""

    class Handler(Quiet):
        def do_GET(self):
            if self.path != "/asset":
                self.server.asked.append(self.path)
                self.answer("", status=302, Location="/asset")
            else:
                self.server.open.wait()
                self.answer(self.server.content, "application/octet-stream", self.server.status)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.content, self.status, self.asked = LAUNCHER, 200, []
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


def install(file, content=LAUNCHER):
    file.write_bytes(content)
    file.chmod(0o700)
    return file


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Review)
    server.plan = json.load(sys.stdin)["tool_input"]["plan"]
    port = server.server_port
    ready = {"url": f"http://localhost:{port}", "isRemote": False, "port": port}
    with Path(os.environ["PLANNOTATOR_READY_FILE"]).open("a") as file:
        print(json.dumps(ready), file=file)
    server.serve_forever()
