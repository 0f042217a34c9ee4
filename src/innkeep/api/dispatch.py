"""Takes a request straight to its route. FastAPI gets the rest: its own pages, files, and what no route takes."""

from collections import defaultdict
from collections.abc import Sequence
from re import Pattern

from fastapi import Request
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from innkeep.api import refusals
from innkeep.api.routing import Route


class Dispatch:
    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._rest = app
        self._routes: defaultdict[str, list[tuple[Pattern[str], Route]]] = defaultdict(list)
        for included in iter_route_contexts(routes):
            if isinstance(route := included.original_route, Route):
                assert included.dependencies == route.dependencies, "a guard goes on the route, not on its inclusion"
                for method in route.methods or ():
                    self._routes[method].append((included.path_regex, route))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for pattern, route in self._routes.get(scope["method"], ()):
            if match := pattern.match(scope["path"]):
                scope["route"], scope["path_params"] = route, match.groupdict()
                break
        else:
            return await self._rest(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await route.serve(request)
            await response(scope, receive, send)
        except refusals.EXPECTED as error:
            response = await refusals.answer(request, error)
            await response(scope, receive, send)
