"""Keys that are written into a DAG's file. The record leaves them there, and a resumed run reads them again."""

from collections.abc import Iterator

from node_engine.core.errors import DefinitionError
from node_engine.core.flow import Origin
from node_engine.core.values import Json, Values, clone
from node_engine.flows.common.secrets import IN_FILE, KEY_NAME, is_secret
from node_engine.flows.load import path_of, read_definition

Trail = tuple[str, ...]


def without_keys(definition: Values, origin: Origin) -> Values:
    """For the record. From now on the keys are masked wherever they turn up."""
    stored: Values = clone(definition)
    for trail, holder in _texts(stored):
        name = trail[1] if trail[0] == "inputs" else trail[-1]
        if trail[0] == "inputs" and not (trail[-1] == "default" and KEY_NAME.search(name)):
            continue
        if is_secret(name, holder[trail[-1]]):
            from node_engine.models.connections import guard

            guard(holder[trail[-1]])
            if origin.url and not origin.holder:
                holder[trail[-1]] = IN_FILE
    return stored


def with_keys(definition: Values, origin: Origin) -> Values:
    """Undo `without_keys`, from the file as it is now."""
    if not origin.url or all(holder[trail[-1]] != IN_FILE for trail, holder in _texts(definition)):
        return definition
    whole: Values = clone(definition)
    file = path_of(origin.url)
    written = dict(_texts(read_definition(file)))
    for trail, holder in _texts(whole):
        if holder[trail[-1]] == IN_FILE:
            if trail not in written:
                raise DefinitionError(f"The run needs the key that {file} had at {'.'.join(trail)}. Put it back.")
            holder[trail[-1]] = written[trail][trail[-1]]
    return whole


def _texts(value: Json, trail: Trail = ()) -> Iterator[tuple[Trail, Values]]:
    """Each text under an `inputs`: the way to it, and its mapping. Nodes go by name, since they may be reordered."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*trail, str(item.get("name", index) if isinstance(item, dict) else index)))
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(key, str) and isinstance(item, str) and "inputs" in trail:
                yield (*trail, key), value
            yield from _texts(item, (*trail, key))
