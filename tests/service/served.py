"""A code flow for the tests of /score."""

import time
from pathlib import Path

from node_engine import ask, request_headers


class Greeter:
    def __init__(self, greeting: str = "Hello"):
        self.greeting = greeting
        with Path("built.log").open("a") as file:
            file.write(f"{greeting}\n")

    def __call__(self, name: str, times: int = 1, mode: str = "plain") -> dict:
        if mode == "fail":
            raise ValueError("no greeting today")
        if mode == "ask":
            return {"text": f"{self.greeting} {ask('Who?')}"}
        if mode == "plain":
            return {"text": f"{self.greeting} {name}" * times, "user": request_headers().get("x-user")}
        return {"text": self.words(name, mode), "mode": mode} | ({"more": iter("ab")} if mode == "two" else {})

    def words(self, name, mode):
        yield f"{self.greeting} "
        while mode == "endless" or (mode == "gated" and not Path("open").exists()):
            time.sleep(0.01)
            yield "." if mode == "endless" else ""
        if mode == "broken":
            raise ValueError("lost for words")
        yield name
