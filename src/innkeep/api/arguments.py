"""Fills a route function's parameters from a request, as FastAPI describes them in the OpenAPI page.

FastAPI works out where each parameter comes from at every request, which takes longer than most routes do.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, get_origin

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model

from innkeep.errors import Invalid
from innkeep.wire import invalid_fields


def reader_for(route: APIRoute) -> Callable[[Request], Awaitable[dict[str, Any]]]:
    declared, found = inspect.signature(route.endpoint).parameters, route.dependant
    in_path = [field.name for field in found.path_params]
    in_headers = {field.name: field.alias for field in found.header_params}
    queried = {field.name: field.field_info.annotation for field in found.query_params}
    query_models = {
        name: kind for name, kind in queried.items() if inspect.isclass(kind) and issubclass(kind, BaseModel)
    }
    lists = {
        name: [key for key, field in model.model_fields.items() if get_origin(field.annotation) is list]
        for name, model in query_models.items()
    }
    in_query = {field.name: field.alias for field in found.query_params if field.name not in query_models}
    fields: dict[str, Any] = {name: _field(declared[name]) for name in (*in_path, *in_headers, *in_query)}
    scalars = create_model("Scalars", __config__=ConfigDict(validate_by_name=True), **fields) if fields else None
    bodies = [(field.name, TypeAdapter(declared[field.name].annotation)) for field in found.body_params]

    async def read(request: Request) -> dict[str, Any]:
        arguments: dict[str, Any] = {found.request_param_name: request} if found.request_param_name else {}
        try:
            if scalars:
                given = {name: request.path_params[name] for name in in_path}
                given |= _named(request.query_params, in_query) if in_query else {}
                given |= _named(request.headers, in_headers)
                arguments |= vars(scalars.model_validate(given))
            for name, model in query_models.items():
                arguments[name] = model.model_validate(_query(request, lists[name]))
            for name, adapter in bodies:
                if await request.body():
                    arguments[name] = adapter.validate_python(await _json(request))
                elif declared[name].default is inspect.Parameter.empty:
                    raise invalid_fields([{"loc": (), "msg": "Field required"}])
        except ValidationError as error:
            raise invalid_fields(error.errors()) from None
        return arguments

    return read


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    return parameter.annotation, ... if parameter.default is parameter.empty else parameter.default


def _named(sent: Mapping[str, str], keys: Mapping[str, str]) -> dict[str, str]:
    return {name: sent[key] for name, key in keys.items() if key in sent}


def _query(request: Request, lists: list[str]) -> dict[str, Any]:
    query = request.query_params
    return {**query, **{name: query.getlist(name) for name in lists if name in query}}


async def _json(request: Request) -> Any:
    body = await request.json()
    if "json" not in request.headers.get("content-type", "json"):
        raise Invalid("The body is JSON, so send `Content-Type: application/json`.")
    return body
