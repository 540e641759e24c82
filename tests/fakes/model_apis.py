"""The stand-in model's four wire formats: how to read a request and how to stream a reply."""

import json
import re
from dataclasses import dataclass, field, replace
from uuid import uuid4

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10  # what every reply claims to have used


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict = field(default_factory=dict)

    def among(self, tools):
        """Each program prefixes the bus's tools in its own way; a script need not know how."""
        on_the_bus = re.compile(rf"(mcp_+)?bus[-_.]+{re.escape(self.tool)}")
        return replace(self, tool=next(filter(on_the_bus.fullmatch, tools), self.tool))


@dataclass(frozen=True)
class Refusal:
    status: int
    kind: str
    message: str

    def body(self):
        error = {"code": self.status, "type": self.kind, "message": self.message}
        return {"type": "error", "error": error}


def text_of(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content or ""


def new_id(prefix):
    return f"{prefix}_{uuid4().hex[:24]}"


class Anthropic:
    name, path = "anthropic", "/messages"

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", [])]

    def messages(self, body):
        yield "system", text_of(body.get("system"))
        for message in body["messages"]:
            content = message["content"]
            for part in content if isinstance(content, list) else [{"text": content}]:
                if "text" in part:
                    yield message["role"], part["text"]
                elif part["type"] == "tool_use":
                    yield "call", part["name"]
                elif part["type"] == "tool_result":
                    yield "tool", text_of(part.get("content"))

    def events(self, reply, model):
        if isinstance(reply, Call):
            block = {"type": "tool_use", "id": new_id("toolu"), "name": reply.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": model}
        stop = {"stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn"}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


class Responses:
    name, path = "responses", "/responses"

    def tools(self, body):
        """A tool in a namespace is called NAMESPACE.TOOL."""
        names = []
        for tool in (tool for part in (body, *body["input"]) for tool in part.get("tools", [])):
            inner = [f"{tool['name']}.{each['name']}" for each in tool.get("tools", [])]
            names += inner or [tool.get("name", tool["type"])]
        return names

    def messages(self, body):
        yield "system", body.get("instructions", "")
        for item in body["input"]:
            if "role" in item:
                yield item["role"].replace("developer", "system"), text_of(item.get("content"))
            elif item["type"] == "function_call":
                yield "call", item["name"]
            elif item["type"] == "function_call_output":
                yield "tool", text_of(item["output"])

    def events(self, reply, model):
        if isinstance(reply, Call):
            namespace, _, name = reply.tool.rpartition(".")
            item = {"type": "function_call", "call_id": new_id("call"), "name": name}
            item |= {"namespace": namespace or None, "arguments": json.dumps(reply.arguments)}
        else:
            item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
            item |= {"content": [{"type": "output_text", "text": reply}]}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        response = {"id": new_id("resp"), "usage": {**usage, "total_tokens": sum(usage.values())}}
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}


class Chat:
    name, path = "chat", "/chat/completions"

    def tools(self, body):
        return [tool[tool["type"]]["name"] for tool in body.get("tools", [])]

    def messages(self, body):
        for message in body["messages"]:
            if message.get("tool_calls"):
                yield from (("call", call["function"]["name"]) for call in message["tool_calls"])
            else:
                yield message["role"].replace("developer", "system"), text_of(message["content"])

    def events(self, reply, model):
        if isinstance(reply, Call):
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
            delta, stop = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, stop = {"content": reply}, "stop"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        chunk = {"id": new_id("chat"), "object": "chat.completion.chunk", "model": model}
        yield {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
        yield {
            **chunk,
            "choices": [{"index": 0, "delta": {}, "finish_reason": stop}],
            "usage": {**usage, "total_tokens": sum(usage.values())},
        }


class Gemini:
    name, path = "gemini", ":streamGenerateContent"

    def tools(self, body):
        groups = body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def messages(self, body):
        yield "system", text_of(body.get("systemInstruction", {}).get("parts"))
        for content in body["contents"]:
            for part in content["parts"]:
                if "text" in part:
                    yield content["role"].replace("model", "assistant"), part["text"]
                elif "functionCall" in part:
                    yield "call", part["functionCall"]["name"]
                elif "functionResponse" in part:
                    yield "tool", "\n".join(map(str, part["functionResponse"]["response"].values()))

    def events(self, reply, model):
        if isinstance(reply, Call):
            part = {"functionCall": {"name": reply.tool, "args": reply.arguments}}
        else:
            part = {"text": reply}
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        yield {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {**usage, "totalTokenCount": sum(usage.values())},
        }


def api_at(url):
    apis = Anthropic(), Responses(), Chat(), Gemini()
    return next((api for api in apis if url.partition("?")[0].endswith(api.path)), None)
