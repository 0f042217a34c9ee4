"""Keeps docs/foundry-differences.md true of the installed SDKs and of the server."""

import ast
import re
from pathlib import Path

import openai
from azure.ai.projects.operations import _operations

from tests.docs.pages import rows
from tests.hosting.routes import every_route

PAGE = "foundry-differences.md"


def shape(route):
    return re.sub(r"\{\w*\}", "{}", route.strip("`").partition("?")[0])


def sdk_routes():
    routes = set()
    for function in ast.parse(Path(_operations.__file__).read_text()).body:
        if getattr(function, "name", "").startswith("build_"):
            source = ast.unparse(function)
            routes.add(" ".join(re.search(rf"{name}'(.*?)'", source)[1] for name in ("method=", "_url = ")))
    for resource in ("responses", "conversations"):
        for file in (Path(openai.__file__).parent / "resources" / resource).glob("*.py"):
            for verb, path in re.findall(
                r'self\._(get|post|delete)\w*\(\s*(?:\w+\(\s*)?f?"(/[^"]*)"', file.read_text()
            ):
                routes.add(f"{verb.upper()} /openai/v1{path}")
    return set(map(shape, routes))


SERVED = {shape(str(route)) for route in every_route() if route.app == "PUBLIC"}


def test_the_page_lists_exactly_the_sdks_routes_that_are_served():
    table = rows(PAGE, "Route")
    assert {shape(route) for route, _, _ in table} == sdk_routes() & SERVED
    assert all(state == "served" or (state == "extended" and note) for _, state, note in table)


def test_every_other_route_is_on_the_page_and_says_by_name_that_it_is_not_served(inn):
    features = {shape(path): name for name, paths in rows(PAGE, "Not served") for path in paths.split(", ")}
    unserved = sdk_routes() - SERVED
    assert len(unserved) > 100
    for route in unserved:
        method, path = route.split()
        answer = inn.admin.http.request(method, path.replace("{}", "x"))
        [feature] = {name for prefix, name in features.items() if path.startswith(prefix)}
        assert answer.status_code == 501 and feature.lower() in answer.json()["error"]["message"].lower(), route
    for prefix in features:
        assert not [route for route in SERVED if route.split()[1].startswith(prefix)]
