"""Components of the step flows here."""

import asyncio
from pathlib import Path

from node_engine import ask, chat, log, request_headers, secret, step


def echo(flow, component):
    context = flow.context
    print("noise from a flow")
    context["response"] = f"{context['tone']}: {context['message']}"
    context["seen"] = [*context["chat_history"], request_headers().get("x-team")]


def show_history(flow, component):
    flow.context["response"] = flow.context["seen"]


def remember(flow, component):
    flow.context["response"] = " ".join(flow.context["said"])


@step
def look_up(amount):
    log(f"looking up {amount}")
    return f"order of {amount}"


def refund(flow, component):
    order = look_up(flow.context["message"])
    approved = ask(f"Refund the {order}?", {"type": "boolean"})
    flow.context["response"] = f"Refunded the {order}." if approved else "Kept."


def book(flow, component):
    fields = {"guests": {"type": "integer", "title": "How many?"}, "names": {"type": "array"}}
    flow.context["response"] = ask({"type": "object", "properties": fields, "required": ["guests"]})


def leak(flow, component):
    key = secret("SHOP_KEY")
    log(f"using {key}")
    if flow.context["message"] == "fail":
        raise ValueError(f"bad key {key}")
    flow.context["response"] = f"the key is {key}"


def fail(flow, component):
    with Path(flow.context["message"]).open("a") as file:
        file.write("tried\n")
    raise RuntimeError("out of paper")


async def hang(flow, component):
    await asyncio.Event().wait()


async def answer(flow, component):
    flow.context["response"] = await chat(flow.context["message"], field="response", max_tokens=12, temperature=0)


def censor(flow, component):
    flow.context["response"] = "Withheld."


def count(flow, component):
    flow.context["length"] = len(flow.context["response"])


count.writes_to = "length"
