"""Sends one request to a model's server, and tries again, within bounds, where that can help."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from node_engine import net
from node_engine.context import log
from node_engine.core.values import Json, Values, encode
from node_engine.models.endpoints import Api, Endpoint, ModelError
from node_engine.models.replies import explain, parse, read_stream


class Policy(NamedTuple):
    retries: int
    first: float  # seconds to wait where the server does not say; doubled each time
    longest: float


RATE_LIMITED = Policy(10, 3, 60)
BUSY = Policy(10, 0.5, 8)  # 408, 409, 5xx, and a connection that broke
DOUBTFUL = Policy(3, 0.25, 1)  # 422, a connection that could not be made, and a server that went silent
BATCH_RETRIES = 100  # when rate limited: its other workers, which we cannot see, may be taking every turn
MAX_WAIT = 600  # seconds; a server that asks for more is out of quota for the day
MAX_PATIENCE = 3600  # seconds of waiting for one call
OUR_FORMAT = "structured_answer"  # names a response format that we made, and so may do without

_OUT_OF_CREDIT = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "usage_limit_exceeded")
_answered: Counter[str] = Counter()  # calls that succeeded, by address


class KeyNeededError(ModelError):
    """The server wants a key, and there is none."""


class _RefusedError(ModelError):
    def __init__(self, endpoint: Endpoint, status: int, headers: Mapping[str, str], body: Json) -> None:
        host = urlsplit(endpoint.address).netloc.rpartition("@")[2]
        advice = {401: "Check the key.", 404: "Check the model's name, and the address: most end in /v1."}.get(status)
        said = f"The model '{endpoint.model}' at {host} answered {status}: {explain(body)}"
        super().__init__(f"{said.rstrip('.')}. {advice}" if advice else said)
        self.status, self.headers, self.text = status, headers, str(body)


async def send(endpoint: Endpoint, api: Api, body: Values, on_text: Callable[[str], None], *, batch: bool) -> Values:
    """The server's reply. A request is never repeated once some of its text has gone to `on_text`."""
    body = ({"model": endpoint.model} if endpoint.model else {}) | body
    tries: Counter[Policy] = Counter()
    waited, answered, spoke = 0.0, _answered[endpoint.address], False

    def heard(text: str) -> None:
        nonlocal spoke
        spoke = True
        on_text(text)

    while True:
        try:
            reply = await _attempt(endpoint, api, body, heard)
            _answered[endpoint.address] += 1
            return reply
        except _RefusedError as error:
            if error.status == 401 and not endpoint.key:
                raise KeyNeededError(str(error)) from None
            if error.status in (400, 422) and _simplify(body, error.text):
                continue
            failure, policy, asked = str(error), _policy(error), _retry_after(error.headers)
        except net.NetworkError as error:
            failure, policy, asked = str(error), None if spoke else _network_policy(error), None
        if not policy:
            raise ModelError(failure)
        limited = policy is RATE_LIMITED
        if limited and answered != _answered[endpoint.address]:  # others get through, so our turn will come
            tries[policy], answered = 0, _answered[endpoint.address]
        # Spread out, so that calls which were refused together do not return together.
        wait = (asked or min(policy.first * 2 ** tries[policy], policy.longest)) * random.uniform(1, 1.25)
        if asked and asked > MAX_WAIT:
            raise ModelError(f"{failure} It asks for a wait of {asked:,.0f} s, and the longest is {MAX_WAIT} s.")
        if tries[policy] >= (BATCH_RETRIES if limited and batch else policy.retries) or waited > MAX_PATIENCE:
            raise ModelError(f"{failure} Gave up after {tries.total() + 1} tries.")
        tries[policy] += 1
        waited += wait
        log(f"{'Rate limited' if limited else 'Model call failed'}: trying again in {wait:.1f} s. {failure}", "warning")
        await asyncio.sleep(wait)


async def _attempt(endpoint: Endpoint, api: Api, body: Values, on_text: Callable[[str], None]) -> Values:
    # A redirect would take the key to another host.
    sending = net.request(
        "POST", endpoint.url(api), data=encode(body), headers=endpoint.headers(), allow_redirects=False
    )
    async with sending as response:
        if response.status == 200 and response.content_type == "text/event-stream":
            return await read_stream(response, on_text)
        reply = parse(await net.read_body(response))
    items = reply.get("data" if api == "embeddings" else "choices") if isinstance(reply, dict) else None
    if response.status != 200 or not (items and isinstance(items, list) and isinstance(items[0], dict)):
        raise _RefusedError(endpoint, response.status, response.headers, reply)
    return dict(reply)


def _simplify(body: Values, complaint: str) -> bool:
    """Take out what we added and this server lacks, as older versions of Azure's API do. False if there is none."""
    if "stream_options" in complaint and body.pop("stream_options", None):
        return True
    wanted = body.get("response_format")
    shape = wanted.get("json_schema") if isinstance(wanted, dict) else None
    if "response_format" not in complaint or not isinstance(shape, dict) or shape.get("name") != OUR_FORMAT:
        return False
    # The answer is checked against the schema either way.
    request = f"Answer with nothing but JSON that fits this schema: {encode(shape.get('schema')).decode()}"
    body["messages"] = [{"role": "system", "content": request}, *body["messages"]]
    del body["response_format"]
    return True


def _policy(error: _RefusedError) -> Policy | None:
    if error.headers.get("x-should-retry") == "false" or any(code in error.text for code in _OUT_OF_CREDIT):
        return None
    if error.status in (408, 409) or (error.status >= 500 and error.status != 501):
        return BUSY
    return {429: RATE_LIMITED, 422: DOUBTFUL}.get(error.status)


def _network_policy(error: net.NetworkError) -> Policy | None:
    import aiohttp

    cause = error.__cause__
    if isinstance(cause, (aiohttp.ClientSSLError, aiohttp.InvalidURL)):
        return None
    return DOUBTFUL if cause is None or isinstance(cause, (aiohttp.ClientConnectorError, TimeoutError)) else BUSY


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, from milliseconds, seconds or a date. Never quite none, so that no retry spins."""
    from email.utils import parsedate_to_datetime

    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ]
    for name, read in readers:
        try:
            return max(0.01, read(headers[name]))
        except (KeyError, ValueError):
            continue
    return None
