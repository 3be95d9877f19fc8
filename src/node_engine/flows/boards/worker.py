"""The process behind `sandbox.py`: one JSON line in, one out. It imports nothing of ours, so it starts fast."""

import json
import math
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import quickjs  # type: ignore[import-untyped]

Ports = dict[str, Any]

OWN_BYTES = 512 * 2**20  # of address space for the interpreter, and for the values on their way in and out

log: list[Any] = []


class Failure(Exception):
    """Its arguments are the error's type and message."""


# JavaScript.

# It takes what it needs from the globals before a script can change them.
PRELUDE = """(() => {
  const {parse, stringify} = JSON, log = [];
  const show = (value) => {
    try { return typeof value == "string" || value instanceof Error ? `${value}` : stringify(value) ?? String(value); }
    catch { return String(value); }
  };
  const writer = (level) => (...parts) => {
    if (log.length < 100) log.push([level, parts.map(show).join(" ").slice(0, 2000)]);
  };
  const levels = {warn: "warning", error: "error", debug: "debug"};
  globalThis.console = new Proxy({}, {get: (own, name) => own[name] ?? writer(levels[name] ?? "info")});
  const copy = (value, seen) => {
    if (typeof value == "function" || typeof value == "symbol")
      throw new DOMException(`${String(value)} could not be cloned.`, "DataCloneError");
    if (typeof value != "object" || !value) return value;
    if (seen.has(value)) return seen.get(value);
    if (value instanceof Date || value instanceof RegExp) return new value.constructor(value);
    if (value instanceof Error) return new value.constructor(value.message);
    if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return value.slice();
    const made = value instanceof Map ? new Map() : value instanceof Set ? new Set() : Array.isArray(value) ? [] : {};
    seen.set(value, made);
    if (made instanceof Map) value.forEach((item, key) => made.set(copy(key, seen), copy(item, seen)));
    else if (made instanceof Set) value.forEach((item) => made.add(copy(item, seen)));
    else for (const key of Object.keys(value)) made[key] = copy(value[key], seen);
    return made;
  };
  globalThis.structuredClone = (value) => copy(value, new Map());
  let outcome = ["pending", null];
  const start = async (run, text) => {
    try { outcome = ["returned", stringify(await run(parse(text))) ?? null]; }
    catch (error) { outcome = ["threw", show(error)]; }
  };
  return (run, text) => run ? void start(run, text) : stringify([...outcome, log]);
})()"""


@lru_cache(1)
def _prelude() -> Any:
    return quickjs.Context().compile(PRELUDE)


def javascript(code: str, name: str, argument: Ports, raw: bool, *, memory: int) -> Ports:
    context: Any = quickjs.Context()
    context.set_memory_limit(memory)
    try:
        drive = context.eval_bytecode(_prelude())
        drive(_function(context, code, name), json.dumps(argument))
        while context.execute_pending_job():
            pass
        state, text, log[:] = json.loads(drive())
    except quickjs.JSException as error:
        state, text = "threw", str(error).partition("\n    at ")[0]
    if state == "pending":
        raise Failure("ScriptError", "It awaits a promise that nothing will ever settle.")
    if state == "threw":
        if text in ("InternalError: out of memory", "null"):  # null, where not even the error had room
            raise MemoryError
        raise Failure("ScriptError", text.strip())
    if text is None:
        raise Failure("ScriptError", f"The function {name} returned undefined. Return a value.")
    return _ports(json.loads(text), raw)


def _function(context: Any, code: str, name: str) -> Any:
    """What the script defines as `name`, or else the one function that the code is."""
    fault: Exception = Failure("ScriptError", f"The code defines no function '{name}'. Define it, or set `name`.")
    try:
        script = context.compile(code)
    except quickjs.JSException as error:
        fault = error  # an anonymous function is not a valid script
    else:
        context.eval_bytecode(script)
        if found := context.eval(f"typeof {name} == 'function' && {name}"):
            return found
    with suppress(quickjs.JSException):
        lone = context.eval(f"({code.rstrip().rstrip(';')}\n)")
        if context.eval("(value) => typeof value == 'function'")(lone):
            return lone
    raise fault


def _ports(result: Any, raw: bool) -> Ports:
    if raw and not isinstance(result, dict):
        raise Failure("ScriptError", f"With `raw`, the result must be an object, not {json.dumps(result):.80}.")
    return result if raw else {"result": result}


# JSONata.


def jsonata(text: str, document: Any, raw: bool, **_: int) -> Ports:
    from jsonata import JException, Jsonata, Utils  # type: ignore[import-untyped]

    def calculate(left: Any, right: Any, operator: str) -> Any:
        result = Jsonata.evaluate_numeric_expression(expression, left, right, operator)
        # The library rounds a remainder towards zero, so 7.5 % 2 would be 1.
        return Utils.convert_number(math.fmod(left, right)) if operator == "%" and result is not None else result

    null = Utils.NULL_VALUE  # to the library, None means "no match"
    try:
        expression = Jsonata(text)
        expression.evaluate_numeric_expression = calculate
        expression.set_output_convert_nulls(False)
        expression.set_validate_input(False)
        result = expression.evaluate(_swap(document, None, null))
    except JException as error:
        raise Failure("JSONataError", str(error)) from None
    if result is None and raw:
        raise Failure("JSONataError", "With `raw`, the result must be an object, and nothing matched.")
    return {} if result is None else _ports(_swap(result, null, None), raw)


def _swap(value: Any, old: object, new: object) -> Any:
    """A copy with one null in place of the other, and with 2.0 as 2."""
    if isinstance(value, dict):
        return {key: _swap(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_swap(item, old, new) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return new if value is old else value


# JSON Schema.

ANNOTATIONS = "$comment $defs $id $schema contentEncoding contentMediaType default definitions deprecated description"
ANNOTATIONS += " else examples nullable readOnly then title writeOnly"


def validate(value: Any, schema: Any, strict: bool, **_: int) -> Ports:
    from jsonschema import Draft7Validator, SchemaError
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        Draft7Validator.check_schema(schema)
        if strict:
            _require_keywords(schema, {*Draft7Validator.VALIDATORS, *ANNOTATIONS.split()})
        error = best_match(Draft7Validator(schema, registry=Registry()).iter_errors(value))  # it fetches no `$ref`
    except (SchemaError, Unresolvable, re.error) as fault:
        raise Failure("schema", f"The schema is not valid: {getattr(fault, 'message', fault)}") from None
    if error:
        raise Failure("validation", f"{error.json_path}: {error.message:.500}")
    return {"json": value}


def misfit(value: Any, schema: Any, **_: int) -> Ports:
    """For an answer. A schema that is itself broken must not make its question unanswerable."""
    from jsonschema import Draft202012Validator, validators
    from jsonschema.exceptions import best_match
    from referencing import Registry

    def pattern(*arguments: Any) -> Any:
        with suppress(re.error):  # one that only JavaScript can read
            yield from Draft202012Validator.VALIDATORS["pattern"](*arguments)

    lenient = validators.extend(Draft202012Validator, {"pattern": pattern})  # type: ignore[no-untyped-call]
    with suppress(Exception):
        if error := best_match(lenient(schema, registry=Registry()).iter_errors(value)):  # it fetches no `$ref`
            place = f"{error.json_path.removeprefix('$.')}: " if error.path else ""
            return {"fault": f"{place}{error.message:.300}"}
    return {}


def _require_keywords(schema: Any, known: set[str]) -> None:
    from referencing.jsonschema import DRAFT7

    if isinstance(schema, dict):
        for keyword in schema.keys() - known:
            raise Failure("schema", f"The schema has the unknown keyword '{keyword}', and `strictSchema` is set.")
        for inner in DRAFT7.subresources_of(schema):
            _require_keywords(inner, known)


# The process.

TASKS: dict[str, Callable[..., Ports]] = {each.__name__: each for each in (javascript, jsonata, validate, misfit)}


def _limit(seconds: float, memory: int) -> None:
    """At the limit of CPU time the system ends this process, whatever it is in the middle of."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (memory + OWN_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _answer(line: bytes) -> bytes:
    task, arguments, seconds, memory = json.loads(line)
    _limit(seconds, memory)
    log.clear()
    try:
        return _reply(TASKS[task](*arguments, memory=memory))
    except Failure as failure:
        kind, message = failure.args
    except MemoryError:
        kind, message = "LimitError", f"It ran out of memory. The limit `script_bytes` is {memory >> 20} MB."
    except RecursionError:
        kind, message = "LimitError", "It is nested too deeply. Look for recursion that never ends."
    except Exception as error:
        kind, message = "ScriptError", f"{type(error).__name__}: {error}"
    return _reply({"$error": {"error": {"type": kind, "message": message}}})


def _reply(outputs: Ports) -> bytes:
    text = json.dumps({"outputs": outputs, "log": log}, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="replace") + b"\n"


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the parent, whose exit closes our input
    sys.setrecursionlimit(20_000)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            replies.write(_answer(line))
            replies.flush()
            if sys.platform != "win32":
                signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
