"""A `.prompty` file as a flow of its own."""

import re

from node_engine.core.errors import InputError
from node_engine.core.flow import Origin, Signature
from node_engine.core.options import Options
from node_engine.core.scope import Outcome, Scope
from node_engine.core.values import Values
from node_engine.files import as_type
from node_engine.flows.code.signatures import outputs_schema
from node_engine.flows.code.single import SingleNode
from node_engine.flows.common.conversion import ABSENT, same
from node_engine.flows.common.flow import read_init
from node_engine.flows.common.manifest import Manifest, folder_of, place_of, read_manifest
from node_engine.flows.common.parameters import Parameter, object_schema
from node_engine.flows.common.secrets import IN_FILE
from node_engine.flows.load import path_of
from node_engine.models.connections import guard
from node_engine.models.prompty import AsyncPrompty


class PromptyFlow(SingleNode):
    def __init__(self, definition: Values, origin: Origin, options: Options) -> None:
        place = place_of(origin)
        for name in read_init(options.init) or ():
            raise InputError(f"{place} is a prompty, so it takes no init value '{name}'. Edit its `model` instead.")
        path = path_of(origin.url) if origin.url and not origin.holder else folder_of(origin) / "inline.prompty"
        text = as_type(definition["prompty"], str, place)
        prompty = self._prompty = AsyncPrompty(text, path)
        configuration = prompty.model.configuration
        if (key := str(configuration.get("api_key") or "")) == IN_FILE:
            configuration["api_key"] = AsyncPrompty.load(path).model.configuration.get("api_key")
        elif key and not key.startswith("${"):
            guard(key)
            text = re.sub(rf"""(api_key["']?\s*:\s*["']?){re.escape(key)}""", rf"\1{IN_FILE}", text, count=1)
        self.url, self.root, self.definition = origin.url, origin.root, {"prompty": text}
        self.name, self.description = prompty.name, prompty.description
        self.node = {"id": prompty.name, "type": "prompty"}
        self._manifest = read_manifest({"inputs": prompty.inputs, "outputs": prompty.outputs}, Manifest, place)
        # What the template uses without declaring it is an input too. The prompty fills in its own defaults.
        self.inputs = {name: Parameter(name, default=None, convert=same) for name in sorted(prompty.template.variables)}
        for name, field in (self._manifest.inputs or {}).items():
            default = prompty.inputs[name].get("default", ABSENT)
            hint = field.hint(name) if (field.type or "").lower() != "image" else str
            self.inputs[name] = Parameter(
                name, hint, default, field.description or "", same if hint is ABSENT else None
            )

    def sample(self) -> Values | None:
        return self._prompty.sample or None

    async def work(self, scope: Scope, arguments: Values) -> Outcome:
        return await self.outcome(scope, await self._prompty(**arguments))

    def signature(self) -> Signature:
        outputs = outputs_schema(None, self._manifest.outputs)
        return Signature(object_schema(self.inputs.values()), outputs, self._manifest.chat(self.inputs, "messages"))
