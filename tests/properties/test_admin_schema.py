"""Schemathesis calls every admin route with requests that its OpenAPI document allows, and with ones that it bars."""

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from tests.support.servers import until

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
KNOWN = "known"
SWAPS = "/admin/v1/rollback", "/admin/v1/checkpoints/{id}/activate"
EXAMPLES = 6  # for each route, of each kind


def standing(server):
    policy = until(lambda: (found := server.admin("GET", "policy").json())["recalibrating"] is False and found)
    return policy["traffic_requests"], server.admin("GET", "checkpoints").json()


def call(server, case, at_known):
    if at_known and "id" in case.path_parameters and case.method != "DELETE":
        case.path_parameters["id"] = KNOWN
    if case.path in SWAPS and not (case.media_type and isinstance(case.body, list | str | int | float)):
        # Checked like any other, and then refused, so that the shared server keeps its weights.
        case.body = (case.body if isinstance(case.body, dict) else {}) | {"expected_active": "another"}
        case.media_type = "application/json"
    reply = case.call(server.url, headers={"Authorization": f"Bearer {server.key}"}, timeout=120)
    case.validate_response(reply, checks=CHECKS)
    if reply.status_code >= 400:
        error = reply.json()["error"]
        assert error["code"] == reply.status_code and error["message"], error
    return reply.status_code


def test_no_request_causes_a_server_error_or_a_reply_unlike_its_schema(tiny):
    before, statuses = standing(tiny), {}
    tiny.detector("PUT", KNOWN, {"names": ["Ada Brightwater"]}).raise_for_status()
    schema = schemathesis.openapi.from_dict(tiny.admin("GET", "openapi.json").json())
    for operation in (result.ok() for result in schema.get_all_operations()):
        takes_input = operation.body or operation.path_parameters
        modes = list(schemathesis.GenerationMode) if operation.body else [schemathesis.GenerationMode.POSITIVE]
        is_slow = "octet-stream" in str(operation.get_request_payload_content_types())  # it starts a process

        @settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=EXAMPLES * len(modes) if takes_input and not is_slow else 2,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
        def fuzz(case, at_known):
            statuses.setdefault(case.operation.label, set()).add(call(tiny, case, at_known))

        fuzz()

    assert len(statuses) == sum(map(len, schema.raw_schema["paths"].values()))
    assert {200, 202, 400, 404} <= set().union(*statuses.values()), statuses
    assert standing(tiny) == before
    assert tiny.chat("Count to three.").status_code == 200
