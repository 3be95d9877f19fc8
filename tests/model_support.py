"""A loopback server that speaks OpenAI's protocol from a script, for faults and answers that no real model gives."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


@dataclass
class Raw:
    """A reply as it is. A list is a stream of events, and a status of None hangs up."""

    status: int | None = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: object
    body: dict


def failure(status, message="no", headers=None, **fields):
    return Raw(status, {"error": {"message": message} | fields}, headers or {})


def delta(finish=None, **fields):
    return {"id": "c1", "model": "scripted", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def calling(*calls):
    """An assistant message that calls tools, from (name, arguments) pairs."""
    functions = [{"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)} for name, a in calls]
    return {"tool_calls": [{"id": f"id{n}", "type": "function", "function": f} for n, f in enumerate(functions)]}


class ScriptedModel(ThreadingHTTPServer):
    """Answers with each of `script` in turn, then with `otherwise(request)`: text, a message or a `Raw`."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.script, self.requests, self.otherwise = [], [], lambda request: "ok"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def says(self, *replies):
        self.script += replies

    @property
    def sent(self):
        """The body of the last request."""
        return self.requests[-1].body

    def answer(self, request):
        self.requests.append(request)
        reply = self.script.pop(0) if self.script else self.otherwise(request)
        if isinstance(reply, Raw):
            return reply
        if "input" in request.body:
            rows = [{"index": n, "embedding": [len(text), 0.5]} for n, text in enumerate(request.body["input"])]
            return Raw(body={"data": rows[::-1], "usage": {"prompt_tokens": 2, "total_tokens": 2}})
        message = {"content": reply} if isinstance(reply, str) else reply
        if not request.body.get("stream"):
            said = {"text": reply} if "prompt" in request.body else {"message": {"role": "assistant"} | message}
            return Raw(body={"model": "scripted", "choices": [said | {"finish_reason": "stop"}], "usage": USAGE})
        text = message.get("content") or ""
        events = [delta(content=text[start : start + 4]) for start in range(0, len(text), 4)]
        events += [delta(tool_calls=[{"index": n} | call]) for n, call in enumerate(message.get("tool_calls", ()))]
        usage = [{"choices": [], "usage": USAGE}] if "stream_options" in request.body else []
        return Raw(body=[*events, delta("stop"), *usage, "[DONE]"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.answer(Request(self.path, self.headers, body))
        if reply.status is None:
            return
        streamed = isinstance(reply.body, list)
        data = "".join(f"data: {_text(event)}\r\n\r\n" for event in reply.body) if streamed else _text(reply.body)
        self.send_response(reply.status)
        for name, value in (
            {"Content-Type": "text/event-stream" if streamed else "text/plain"} | reply.headers
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data.encode())

    def log_message(self, *_):
        pass


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)
