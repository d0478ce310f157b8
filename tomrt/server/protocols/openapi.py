"""The OpenAPI description, with a route for each task and its own columns."""

from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import msgspec

from tomrt.cells.dates import CLOCK
from tomrt.family.schemas import MemberSchema
from tomrt.schema.fields import Category, Field
from tomrt.schema.tasks import Schema
from tomrt.server import request_limits
from tomrt.server.protocols.forecast_json import Body
from tomrt.server.protocols.messages import encode_json
from tomrt.server.served import ServedModel

Document = dict[str, Any]

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_OBJECT, _FLAG, _ARRAY = {"type": "object"}, {"type": "boolean"}, {"type": "array"}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_MODEL = [{"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}]


def openapi_document(needs_token: bool, served: ServedModel) -> bytes:
    model, shared = served.predictors, dict[str, Document]()
    paths = {
        f"/predict/{quote(name)}": _predict(model.contents.schema(name))
        for name in (*model.families, *(task.name for task in model.contents.tasks))
    }
    for number, family in enumerate(model.contents.families):
        for row, (name, layout) in enumerate(zip(family.members, family.layout_of, strict=True)):
            if (key := f"family{number}-layout{layout}") not in shared:
                shared[key] = _predict(MemberSchema.of(family, row))
            # Thousands of members would repeat a few descriptions.
            reference = {"$ref": f"#/components/pathItems/{key}"}
            paths[f"/predict/{quote(name)}"] = shared[key] if served.labels_members else reference
    over_time = (task.name for task in model.contents.schemas if task.forecaster)
    paths |= {f"/forecast/{quote(name)}": _forecast() for name in over_time}
    infer = _operation("Predict, by the Open Inference Protocol", _OBJECT, _OBJECT)
    paths |= {
        "/v2": {"get": _operation("The server's name and extensions", _OBJECT)},
        "/v2/health/live": {"get": _operation("Is it up?", _OBJECT) | {"security": []}},
        "/v2/health/ready": {"get": _operation("Can it predict?", _OBJECT) | {"security": []}},
        "/v2/models/{model}": {"parameters": _MODEL, "get": _operation("Its tensors", _OBJECT)},
        "/v2/models/{model}/ready": {
            "parameters": _MODEL,
            "get": _operation("Is it here?", _OBJECT),
        },
        "/v2/models/{model}/infer": {"parameters": _MODEL, "post": infer},
        **{
            f"/v2/models/{{model}}/{part}": {"parameters": _MODEL, "get": _operation(text, _OBJECT)}
            for part, text in (("config", "Its configuration"), ("stats", "Its counts"))
        },
        "/v2/repository/index": {"post": _operation("Every task", _ARRAY)},
        "/metrics": {"get": {"responses": {"200": {"description": "Prometheus metrics"}}}},
    }
    info = {"title": "tomrt", "version": version("tomrt")}
    document: Document = {"openapi": "3.1.0", "info": info, "paths": paths}
    document["components"] = {} if served.labels_members else {"pathItems": shared}
    if needs_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return encode_json(document)


def _forecast() -> Document:
    texts, (request,) = _list({"type": "string"}), msgspec.json.schema(Body)["$defs"].values()
    columns = _OBJECT | {"additionalProperties": _ARRAY}
    response = _record({"forecast": columns, "checksum": {"type": "string"}, "warnings": texts})
    response |= {"required": ["forecast", "checksum"]}
    return {"post": _operation("Forecast the next periods", response, request)}


def _operation(summary: str, response: Document, request: Document | None = None) -> Document:
    def body(schema: Document) -> Document:
        return {"content": {"application/json": {"schema": schema}}}

    responses = {
        "200": {"description": "Done", **body(response)},
        "default": {"description": "Refused, with the cause and the cure", **body(_ERROR)},
    }
    found: Document = {"summary": summary, "responses": responses}
    return found | {"requestBody": {"required": True, **body(request)}} if request else found


def _predict(task: Schema) -> Document:
    cells = {column.name: _cell(column) for column in task.given}
    row = _record({name: cell | {"type": [cell["type"], "null"]} for name, cell in cells.items()})
    rows = _list(row) | {"maxItems": request_limits.ROWS}
    request = _record({"rows": rows, "allow_missing": _FLAG, "explain": _FLAG}) | {
        "required": ["rows"]
    }

    def per_target(schemas: Document) -> Document:
        return _record(schemas) if len(task.targets) > 1 else next(iter(schemas.values()))

    response = {"predictions": _list(per_target({t.name: _cell(t) for t in task.targets}))}
    if classes := [target for target in task.targets if isinstance(target, Category)]:
        response["probabilities"] = _list(
            per_target({t.name: _list({"type": "number"}) for t in classes})
        )
        response["classes"] = per_target({target.name: _list(_cell(target)) for target in classes})
    if task.quantiles:
        numbers = [target.name for target in task.targets if not isinstance(target, Category)]
        response["levels"] = _list({"type": "number"})
        response["quantiles"] = _list(per_target(dict.fromkeys(numbers, response["levels"])))
    response["checksum"] = {"type": "string"}
    shapley = _record(dict.fromkeys(("columns", "values", "base_values"), _ARRAY))
    whole = _record(response | {"warnings": _list({"type": "string"}), "explanation": shapley}) | {
        "required": list(response)
    }
    return {"post": _operation("Predict", whole, request)}


def _cell(field: Field) -> Document:
    if isinstance(field, Category):
        return {"type": _JSON_TYPES[type(field.labels[0])], "examples": field.labels[:10]}
    kind = "time" if field.order == CLOCK else "date"
    return {"type": "string", "format": kind} if field.source else {"type": "number"}


def _list(items: Document) -> Document:
    return {"type": "array", "items": items}


def _record(properties: Document) -> Document:
    return {"type": "object", "properties": properties, "required": list(properties)}
