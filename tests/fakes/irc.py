"""As much of an IRC server as a client needs to talk in a channel. The first to join is spoken to."""

import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

CHANNEL = "#team"


class Irc(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.heard, self.member = self.server_address[1], [], None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def say(self, text):
        self.member.write(f":ann!ann@example.com PRIVMSG {CHANNEL} :{text}\r\n".encode())


class _Handler(StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            match line.decode().strip().split(" ", 2):
                case ["NICK", nick]:
                    self.wfile.write(f":server 001 {nick} :Welcome\r\n".encode())
                case ["JOIN", _] if not self.server.member:
                    self.server.member = self.wfile
                case ["PRIVMSG", _, text]:
                    self.server.heard.append(text.removeprefix(":"))
