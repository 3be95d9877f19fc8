"""Requests made up from /openapi.json, fitting and not. None may break or hang the service."""

import json

import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance
from service_support import on_sqlite
from support import json_values, steps

from node_engine.components.registry import STANDARD

ENDLESS = ("/sse", "/mcp")
CONFIG_KEYS = "next flow flow_definition branches source key values if then events question schema times $timeout"


def test_no_request_breaks_the_service(server):
    run = server.run(steps(("a", "mark"), ("b", "fail")))
    schema = schemathesis.openapi.from_dict(server.get("/openapi.json").json)
    operations = [each.ok() for each in schema.get_all_operations() if each.ok().path not in ENDLESS]
    assert len(operations) > 20
    for operation in operations:

        @settings(max_examples=12)
        @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.booleans())
        def check(case, known):
            if known and "run" in (case.path_parameters or ()):
                case.path_parameters["run"] = run["id"]
            checks = [not_a_server_error, response_schema_conformance]
            case.call_and_validate(base_url=server.url, checks=checks, timeout=30)

        check()
    assert "Traceback" not in server.log


@on_sqlite
def test_no_config_of_a_standard_component_breaks_it(server):
    configs = st.dictionaries(st.sampled_from(CONFIG_KEYS.split()), json_values | st.just("{{x}}"), max_size=3)

    @settings(max_examples=250)
    @given(st.sampled_from(sorted(STANDARD)), configs, json_values, st.sampled_from(["", "_component?component_key=s"]))
    def check(name, config, value, route):
        reply = server.post(f"/invoke{route}", steps(("s", name, config), context={"x": value}))
        assert reply.status in (200, 403, 422) and json.loads(reply.text)

    check()
    assert "A request failed" not in server.log
