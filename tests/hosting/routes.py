"""The routes of both applications, read from the code, and the rules that claim them."""

from dataclasses import dataclass
from functools import cache
from unittest.mock import MagicMock

from fastapi.routing import iter_route_contexts

from innkeep.api.apps import OPENAI_BASES, platform_app, public_app
from innkeep.settings import PROJECT_PATH
from tests.hosting.route_rules import areas

APPS = {"PUBLIC": public_app, "PLATFORM": platform_app}


@dataclass(frozen=True)
class Route:
    app: str
    method: str
    path: str

    def __str__(self):
        return f"{self.method} {self.path.removeprefix(PROJECT_PATH)}"

    def has(self, rule):
        return any(str(self) == rule.route.replace("{openai}", base) for base in OPENAI_BASES)


def routes_of(app, name, prefix=""):
    for route in iter_route_contexts(app.routes):
        if getattr(route, "routes", None):
            yield from routes_of(route, name, prefix + route.path)
        else:
            methods = sorted((route.methods or {"GET"}) - {"HEAD"}) or ["HEAD"]
            yield from (Route(name, method, prefix + route.path_format) for method in methods)


@cache
def every_route():
    return [route for name, make in APPS.items() for route in routes_of(make(MagicMock()), name)]


def rules_of(app):
    return [rule for area in areas() for rule in getattr(area, app, ())]


@cache
def ruled_routes():
    rules = {app: rules_of(app) for app in APPS}
    return [(route, rule) for route in every_route() for rule in rules[route.app] if route.has(rule)]
