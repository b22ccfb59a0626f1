"""`/openapi.json`, `/metrics` and the manual agree with the server."""

import os
import re
import tomllib

import hypothesis
import pytest
import schemathesis
import yaml
from processes import KEYS, ROOT, bearer, click
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tidefeed.agents.backend import ROUTES
from tidefeed.config import Server, load_config

DESCRIBED = [route for route in ROUTES if route.gives is not None]
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))  # for each call
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
MANUAL = (ROOT / "docs/http.md").read_text()


@pytest.fixture(scope="module")
def schema(fuzzed):
    return schemathesis.openapi.from_url(f"http://127.0.0.1:{fuzzed.port}/openapi.json")


def test_the_description_is_valid_and_has_the_real_limits(schema):
    schema.validate()
    types = schema.raw_schema["components"]["schemas"]
    assert types["RecommendRequest"]["properties"]["k"]["maximum"] == 1000
    assert types["Interaction"]["required"] == ["user_id", "item_id"]


@pytest.mark.parametrize("route", DESCRIBED, ids=lambda route: route.path)
def test_generated_calls_get_described_answers_and_no_5xx(schema, route):
    operation = schema[route.path][route.method]
    cases = operation.as_strategy()
    if route.takes:
        cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)

    @hypothesis.settings(max_examples=EXAMPLES if route.takes else 1)
    @hypothesis.given(cases)
    def check(case):
        case.call_and_validate(headers=bearer(KEYS["admin"]), checks=CHECKS)

    check()


def test_the_manual_has_every_call_and_the_defaults():
    assert [one.path for one in DESCRIBED if f"`{one.method} {one.path}`" not in MANUAL] == []
    settings = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert settings["server"].keys() == set(Server.__struct_fields__)
    assert load_config(settings).server == Server()


def test_metrics_follow_what_is_served_and_clicked(server):
    before = server.metrics()
    server.ok("/v1/events", [click("max", "tea-0"), {}])
    server.ok("/v1/events", click("max", server.items("max", k=4)[0]))
    server.items("a stranger", k=1)
    for number in range(3):
        server.call(f"/{number}")
    after = server.metrics()
    grown = {name.removeprefix("tidefeed_"): after[name] - before.get(name, 0) for name in after}
    assert {
        "events_total": 2,
        "slates_total": 2,
        "fallback_slates_total": 1,
        "shown_items_total": 5,
        "clicks_total": 1,
        "lag_seconds_count": 2,
        'posted_events_total{outcome="rejected"}': 1,
        'call_seconds_count{route="/v1/recommend"}': 2,
        'calls_total{route="other",status="404"}': 3,
    }.items() <= grown.items()
    assert grown['source_items_total{source="neighbours"}'] > 0


def test_the_alerts_and_the_manual_name_real_metrics(server):
    def names(text):
        return {
            re.sub("_(bucket|total)$", "", n) for n in re.findall(r"\btidefeed_\w+\b(?!:)", text)
        }

    served = set(re.findall(r"# TYPE (tidefeed_\w+?)(?:_total)? ", server.text("/metrics")))
    served |= {"tidefeed_log_lag", "tidefeed_partitions", "tidefeed_dead_letters"}  # a worker's
    assert names((ROOT / "docs/monitoring.md").read_text()) == served
    assert names(str(yaml.safe_load((ROOT / "infra/prometheus/rules.yml").read_text()))) <= served
