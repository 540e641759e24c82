"""A stand-in for the Bot API that refuses what Telegram refuses."""

import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote

from tests.fakes.telegram_rules import (
    Refusal,
    check_buttons,
    check_flood,
    check_photo,
    check_text,
    check_upload,
    marked,
    parse_markdown,
)

FORUM, GROUP = -1001000, -2000
ANN, EVE = 11, 66
_PEOPLE = {ANN: "ann", EVE: "eve"}


@dataclass
class Account:
    id: int
    username: str
    token: str
    privacy: bool = False
    webhook: str = ""
    updates: list = field(default_factory=list)  # those not yet confirmed
    next_update: int = 500
    polls: int = 0
    menu: list = field(default_factory=list)

    @property
    def user(self):
        return {"id": self.id, "is_bot": True, "first_name": "Bot", "username": self.username}


@dataclass
class Post:
    """A message in a chat. Outside supergroups, each bot has its own number for it."""

    chat: int
    topic: int | None
    sender: dict
    fields: dict
    replying: "Post | None"
    ids: dict = field(default_factory=dict)
    at: float = field(default_factory=time.monotonic)
    date: int = field(default_factory=lambda: int(time.time()))
    content: bytes | None = None
    deleted: bool = False
    silent: bool = False  # it made no sound
    edits: list = field(default_factory=list)  # when its text was changed

    @property
    def text(self):
        return self.fields.get("text", "")

    @property
    def by(self):
        return self.sender["username"].removesuffix("_bot")

    @property
    def buttons(self):
        rows = self.fields.get("reply_markup", {}).get("inline_keyboard", [])
        return {button["text"]: button["callback_data"] for row in rows for button in row}


class Dropped(Exception):
    """The connection closes without an answer."""


class Telegram:
    """`before` and `after` hold functions to run once, around the next call of a method."""

    def __init__(self, chat_gap=1.0):
        self.chat_gap = chat_gap
        self.accounts, self.posts, self.calls, self.toasts, self.refusals = {}, [], [], [], []
        self.topics, self.typing = {5, 7, 9}, []
        self.migrated, self.shut_out, self.files = {}, set(), {}
        self.before, self.after = defaultdict(list), defaultdict(list)
        self._numbers = defaultdict(lambda: count(100 * (len(self._numbers) + 1)))
        self._changed = threading.Condition()
        self._open = True
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.telegram, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        with self._changed:
            self._open = False
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def account(self, name):
        id = 7000 + len(self.accounts)
        return self.accounts.setdefault(name, Account(id, f"{name}_bot", f"{id}:{'Secret' * 6}"))

    # What people do.

    def say(self, text=None, *, chat=FORUM, topic=None, user=ANN, to=None, replying=None, **fields):
        """`to` names the bot of a private chat. `user` may be an `Account`."""
        sender = user.user if isinstance(user, Account) else _person(user)
        if "sender_chat" in fields:  # a group or a channel speaks, and Telegram makes up the user
            sender = _person(777000) | {"is_bot": not fields.get("is_automatic_forward")}
        if replying:
            chat, topic = replying.chat, replying.topic
        fields |= (
            {"text": text, "entities": marked(text) + fields.get("entities", [])} if text else {}
        )
        with self._changed:
            post = self._post(user if to else chat, topic, sender, fields, replying)
            for account in [self.accounts[to]] if to else self.accounts.values():
                to_it = replying and replying.sender["id"] == account.id
                commanded = (text or "").startswith("/") and f"@{account.username}" in text
                if to or to_it or commanded or not account.privacy:
                    self._queue(account, message=self._view(post, account))
        return post

    def edit(self, post, text=None, **fields):
        post.fields |= fields | {"edit_date": int(time.time())} | ({"text": text} if text else {})
        with self._changed:
            for account in (one for one in self.accounts.values() if one.id in post.ids):
                self._queue(account, edited_message=self._view(post, account))

    def react(self, post):
        """A reaction can arrive as an edit that changes nothing."""
        self.edit(post)

    def paste(self, text, **options):
        """As an app does, send a long text in parts, cut at a line's end if there is one."""
        while len(text) > 4096:
            cut = text.rfind("\n", 2048, 4096)
            self.say(text[: cut if cut > 0 else 4096], **options)
            text = text[cut + 1 if cut > 0 else 4096 :]
        return self.say(text, **options)

    def upload(self, content, **fields):
        self.files[id := f"file{len(self.files)}"] = content
        return {"file_id": id, "file_unique_id": id, "file_size": len(content)} | fields

    def tap(self, post, data, user=ANN):
        account = self.accounts[post.by]
        query = {"id": str(account.next_update), "from": _person(user), "chat_instance": "1"}
        query |= {"data": post.buttons.get(data, data), "message": self._view(post, account)}
        with self._changed:
            self._queue(account, callback_query=query)

    def fail(self, method, status, description, times=1, **parameters):
        def refuse():
            raise Refusal(description, status, **parameters)

        self.before[method] += [refuse] * times

    def drop(self, method, times=1):
        """Carry the call out, and then close the connection."""

        def hang_up():
            raise Dropped

        self.after[method] += [hang_up] * times

    @property
    def sent(self):
        """What the bots have posted, but for the progress that any slow test may see."""
        progress = {id(post) for post in self.progress}
        ours = (post for post in self.posts if post.sender["id"] in self._ours)
        return [post for post in ours if id(post) not in progress]

    @property
    def progress(self):
        return [post for post in self.posts if "Stop" in post.buttons]

    @property
    def _ours(self):
        return {account.id for account in self.accounts.values()}

    def called(self, method):
        return [call for call in self.calls if call["method"] == method]

    # What bots do.

    def call(self, token, method, args):
        account = next((one for one in self.accounts.values() if one.token == token), None)
        if not account:
            raise Refusal("Unauthorized", 401)
        self.calls.append({"method": method, "bot": account.id, "at": time.monotonic(), **args})
        if self.before[method]:
            self.before[method].pop(0)()
        if not (run := getattr(self, "_" + re.sub("([A-Z])", r"_\1", method).lower(), None)):
            raise Refusal("Not Found", 404)
        with self._changed:
            result = run(account, args)
        if self.after[method] and result:
            self.after[method].pop(0)()
        return result

    def _get_me(self, account, _):
        return account.user | {"can_read_all_group_messages": not account.privacy}

    def _get_webhook_info(self, account, _):
        return {"url": account.webhook, "has_custom_certificate": False, "pending_update_count": 0}

    def _delete_webhook(self, account, args):
        account.webhook = ""
        if args.get("drop_pending_updates") == "true":
            account.updates = []
        return True

    def _set_my_commands(self, account, args):
        account.menu = [command["command"] for command in json.loads(args["commands"])]
        if not all(re.fullmatch("[a-z0-9_]{1,32}", name) for name in account.menu):
            raise Refusal("BOT_COMMAND_INVALID")
        return True

    def _get_updates(self, account, args):
        if account.webhook:
            raise Refusal("Conflict: can't use getUpdates method while webhook is active", 409)
        offset = int(args.get("offset", 0))
        account.updates = [update for update in account.updates if update["update_id"] >= offset]
        account.polls = mine = account.polls + 1
        self._changed.notify_all()
        self._changed.wait_for(
            lambda: account.updates or account.polls != mine or not self._open,
            min(float(args.get("timeout", 0)), 0.5),  # it may always return early
        )
        if account.polls != mine:
            raise Refusal("Conflict: terminated by other getUpdates request", 409)
        return [update for update in account.updates if update["update_id"] >= offset][:100]

    def _get_file(self, _, args):
        if len(self.files[id := args["file_id"]]) > 20 * 2**20:
            raise Refusal("file is too big")
        return {"file_id": id, "file_unique_id": id, "file_path": f"documents/{id}"}

    def _download(self, _, args):
        return self.files[args["file_id"]]

    def _send_chat_action(self, account, args):
        """Typing shows in General only with its id, which sending refuses."""
        general = int(args["chat_id"]) == FORUM and args.get("message_thread_id") == "1"
        chat, topic = self._place(account, args | ({"message_thread_id": 0} if general else {}))
        if topic or general or chat != FORUM:
            self.typing.append((chat, topic))
        return True

    def _send_message(self, account, args):
        return self._send(account, args, _text(args))

    def _send_document(self, account, args):
        name, content = args["document"]
        check_upload(content, args.get("caption", ""))
        result = self._send(account, args, {"document": self.upload(content, file_name=name)})
        self.posts[-1].content = content
        return result

    def _send_photo(self, account, args):
        content, caption = args["photo"][1], args.get("caption", "")
        check_upload(content, caption)
        sizes = [self.upload(content, **check_photo(content))]
        result = self._send(account, args, {"photo": sizes, "caption": caption})
        self.posts[-1].content = content
        return result

    def _edit_message_reply_markup(self, account, args):
        post = self._own(account, args, "edit")
        post.fields["reply_markup"] = check_buttons(json.loads(args["reply_markup"]))
        return self._view(post, account)

    def _edit_message_text(self, account, args):
        """An edit drops the buttons that it does not repeat, and counts toward the flood limits."""
        post, fields = self._own(account, args, "edit"), _text(args)
        self._check_flood(account, post.chat)
        if "reply_markup" in args:
            fields["reply_markup"] = check_buttons(json.loads(args["reply_markup"]))
        if fields == post.fields:
            raise Refusal("message is not modified")
        post.fields = fields
        post.edits.append(time.monotonic())
        return self._view(post, account)

    def _delete_message(self, account, args):
        post = self._own(account, args, "delete")
        if time.time() - post.date > 48 * 3600:
            raise Refusal("message can't be deleted")
        post.deleted = True
        return True

    def _own(self, account, args, verb):
        post = self._find(account, int(args["chat_id"]), int(args["message_id"]))
        if not post or post.sender["id"] != account.id:
            raise Refusal(f"message to {verb} not found")
        return post

    def _check_flood(self, account, chat):
        own = (post for post in self.posts if (post.sender["id"], post.chat) == (account.id, chat))
        times = sorted(at for post in own for at in (post.at, *post.edits))
        check_flood(times, chat < 0, self.chat_gap)

    def _answer_callback_query(self, _, args):
        if len(args["text"]) > 200:
            raise Refusal("MESSAGE_TOO_LONG")
        self.toasts.append(args["text"])
        return True

    def _send(self, account, args, fields):
        chat, topic = self._place(account, args)
        self._check_flood(account, chat)
        if "reply_markup" in args:
            fields["reply_markup"] = check_buttons(json.loads(args["reply_markup"]))
        reply = json.loads(args.get("reply_parameters", "{}"))
        original = self._find(account, chat, reply.get("message_id"))
        if reply and not original and not reply.get("allow_sending_without_reply"):
            raise Refusal("message to be replied not found")
        post = self._post(chat, topic, account.user, fields, original)
        post.silent = args.get("disable_notification") == "true"
        return self._view(post, account)

    def _place(self, account, args):
        chat, topic = int(args["chat_id"]), int(args.get("message_thread_id", 0)) or None
        if chat in self.migrated:
            why = "group chat was upgraded to a supergroup chat"
            raise Refusal(why, migrate_to_chat_id=self.migrated[chat])
        if (account.id, chat) in self.shut_out:
            raise Refusal("Forbidden: bot is not a member of the chat", 403)
        if chat > 0 and not any(
            post.chat == chat and account.id in post.ids for post in self.posts
        ):
            raise Refusal("Forbidden: bot can't initiate conversation with a user", 403)
        if topic and (chat != FORUM or topic not in self.topics):
            raise Refusal("message thread not found")
        return chat, topic

    def _find(self, account, chat, id):
        here = (post for post in self.posts if post.chat == chat and not post.deleted)
        return next((post for post in here if id and post.ids.get(account.id) == id), None)

    def _post(self, chat, topic, sender, fields, replying):
        post = Post(chat, topic, sender, fields, replying)
        if chat < 0:
            shared = _kind(chat) == "supergroup" and next(self._numbers[chat])
            post.ids = {id: shared or next(self._numbers[chat, id]) for id in self._ours}
        self.posts.append(post)
        return post

    def _view(self, post, account, nested=False):
        if account.id not in post.ids:
            post.ids[account.id] = next(self._numbers[post.chat, account.id])
        view = {"message_id": post.ids[account.id], "date": post.date, "from": post.sender}
        view |= {"chat": {"id": post.chat, "type": _kind(post.chat)}} | post.fields
        if post.chat == FORUM:
            view["chat"]["is_forum"] = True
        if post.topic:
            opening = {"forum_topic_created": {"name": "A topic", "icon_color": 0}}
            opening |= {"message_id": post.topic, "date": 1, "chat": view["chat"]}
            view |= {"message_thread_id": post.topic, "is_topic_message": True}
            view["reply_to_message"] = opening | {"from": account.user}
        if post.replying and not nested:
            view["reply_to_message"] = self._view(post.replying, account, nested=True)
            view.setdefault("message_thread_id", view["reply_to_message"]["message_id"])
        return view

    def _queue(self, account, **update):
        account.updates.append({"update_id": account.next_update} | update)
        account.next_update += 1
        self._changed.notify_all()


def _text(args):
    entities, text = json.loads(args.get("entities", "[]")), args.get("text", "")
    if args.get("parse_mode") == "MarkdownV2":
        text = parse_markdown(text)
    check_text(text, entities)
    return {"text": text, "entities": entities}


def _person(id):
    name = _PEOPLE.get(id, f"user{id}")
    return {"id": id, "is_bot": False, "first_name": name.title(), "username": name}


def _kind(chat):
    return "private" if chat > 0 else "supergroup" if str(chat).startswith("-100") else "group"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        telegram, id = self.server.telegram, self.path.rpartition("/")[2]
        token = unquote(self.path).removeprefix("/file/bot").partition("/")[0]
        try:
            self._answer(200, telegram.call(token, "download", {"file_id": id}))
        except Refusal as refusal:
            self._answer(refusal.status, json.dumps(refusal.answer).encode())
        except Dropped:
            self._answer(200, telegram.files[id], cut=True)

    def do_POST(self):
        telegram = self.server.telegram
        token, method = unquote(self.path).removeprefix("/bot").split("/")
        try:
            answer = {"ok": True, "result": telegram.call(token, method, self._arguments())}
        except Dropped:
            return
        except Refusal as refusal:
            telegram.refusals.append(refusal)
            answer = refusal.answer
        self._answer(answer.get("error_code", 200), json.dumps(answer).encode())

    def _arguments(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "multipart" not in (kind := self.headers.get("Content-Type", "")):
            return dict(parse_qsl(body.decode()))
        form = message_from_bytes(f"Content-Type: {kind}\n\n".encode() + body, policy=policy.HTTP)
        return {
            part.get_param("name", header="content-disposition"): (
                (name, content) if (name := part.get_filename()) else content.decode()
            )
            for part in form.iter_parts()
            for content in [part.get_payload(decode=True)]
        }

    def _answer(self, status, body, cut=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:-1] if cut else body)

    def log_message(self, *_):
        pass
