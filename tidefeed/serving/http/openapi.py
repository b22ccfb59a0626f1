"""The OpenAPI description, made from the routes and the types that check their arguments."""

import inspect
from functools import cache
from typing import Any

import msgspec

from tidefeed.serving.http import replies
from tidefeed.serving.http.bodies import MAX_EVENTS
from tidefeed.serving.http.calls import JSON, Route, query_fields
from tidefeed.streams.events import Event

Schema = dict[str, Any]
_PREFIX = "#/components/schemas/"
_INSTANTS = ("now", "timestamp", "published_at", "expires_at")
_INSTANT = {
    "type": ["string", "number", "null"],
    "description": "ISO 8601, or an epoch number in seconds, ms or µs.",
}
_SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "An API key, or a token."},
    "token": {"type": "apiKey", "in": "query", "name": "token", "description": "A token."},
}
_REFUSALS = {
    400: "An argument is unknown or out of range, or the body cannot be read.",
    **{
        status: kind.__doc__
        for kind, status in replies.STATUSES.items()
        if status in (401, 403, 404, 408, 413, 429)
    },
    503: replies.Unavailable.__doc__,
}


@cache
def describe(table: tuple[Route, ...]) -> Schema:
    routes = [route for route in table if route.gives is not None]
    kinds = [replies.Error, *(kind for route in routes for kind in (route.takes, route.gives))]
    found, components = msgspec.json.schema_components(kinds, ref_template=_PREFIX + "{name}")
    schemas = dict(zip(kinds, found, strict=True))
    _amend(components, schemas[Event])
    paths: dict[str, Schema] = {}
    for route in routes:
        operation = _operation(route, schemas) | _arguments(route, schemas[route.takes], components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    error = {JSON: {"schema": schemas[replies.Error]}}
    refusals = {str(n): {"description": why, "content": error} for n, why in _REFUSALS.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tidefeed", "version": "1"},
        "paths": paths,
        "components": {"schemas": components, "responses": refusals, "securitySchemes": _SECURITY},
    }


def _amend(components: dict[str, Schema], event: Schema) -> None:
    """Add the two rules that are checked by hand: the default kind, and the forms of an instant."""
    components["Interaction"]["required"].remove("kind")
    del event["discriminator"]
    for component in components.values():
        for name, field in component.get("properties", {}).items():
            if name in _INSTANTS and field.keys() <= {"default"}:
                field.update(_INSTANT)


def _operation(route: Route, schemas: dict[Any, Schema]) -> Schema:
    summary, _, details = (inspect.getdoc(route.handle) or "").partition("\n\n")
    statuses = {403, 503}
    statuses |= {401, 404, 429} if route.scope else set()
    statuses |= {400} if route.takes else set()
    statuses |= {408, 413} if route.method == "POST" else set()
    responses = {str(n): {"$ref": f"#/components/responses/{n}"} for n in sorted(statuses)}
    content = {route.media_type: {"schema": schemas[route.gives]}}
    security = [{"bearer": [route.scope]}, *([{"token": []}] if route.for_tokens else [])]
    return {
        "operationId": route.handle.__name__,
        "summary": summary,
        "description": details,
        "security": security if route.scope else [],
        "responses": {"200": {"description": summary, "content": content}, **responses},
    }


def _arguments(route: Route, schema: Schema, components: dict[str, Schema]) -> Schema:
    if route.takes is None:
        return {}
    if route.takes is Event:
        several = {"type": "array", "items": schema, "maxItems": MAX_EVENTS}
        content = {
            JSON: {"schema": {"anyOf": [schema, several]}},
            "application/x-ndjson": {"schema": {"type": "string"}},
        }
        return {"requestBody": {"required": True, "content": content}}
    struct = components[schema["$ref"].removeprefix(_PREFIX)]
    if route.method == "POST":
        content = {JSON: {"schema": schema}}
        return {"requestBody": {"required": bool(struct["required"]), "content": content}}
    parameters = []
    for name, style in query_fields(route.takes).items():
        field = {"schema": struct["properties"][name]}
        parameter = {"name": name, "in": "query", "required": name in struct["required"]}
        parameters.append(parameter | ({"content": {JSON: field}} if style == "json" else field))
    return {"parameters": parameters}
