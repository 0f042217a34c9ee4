"""Work that every session would repeat as it starts, done once in the template.

Each warm-up only fills a cache with what the session would have computed: none runs the agent's code, and none
changes a result. The trial run says which are worth doing.
"""

import _abc  # type: ignore[import-not-found]
import abc
import collections.abc
import functools
import importlib.metadata
import os
import ssl
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from . import openai_turn

_READ_ONLY = ("/venv/", "/app/", "/etc/", "/usr/")
_MAX_TLS_CONTEXTS = 8


class TypeChecks:
    """A class's first isinstance(x, Mapping) asks each of Mapping's thousand subclasses, and writes to them all."""

    def __init__(self) -> None:
        self._asked: set[tuple[str, str]] = set()

    def watch(self) -> None:
        meta: Any = abc.ABCMeta
        register = meta.register

        @functools.wraps(register)
        def registering(base: type, subclass: type) -> Any:
            # It is about to empty every cache.
            self._collect(vars(collections.abc).values())
            return register(base, subclass)

        meta.register = registering

    def notes(self) -> Any:
        self._collect(_subclasses(object))
        return sorted(self._asked)

    def _collect(self, bases: Iterable[Any]) -> None:
        for base in bases:
            if issubclass(type(base), abc.ABCMeta) and type.__subclasses__(base):
                _, subclasses, others, _ = _abc._get_dump(base)
                self._asked |= {(_name(base), _name(asked)) for known in subclasses | others if (asked := known())}

    def warm(self, notes: Any) -> None:
        classes = {_name(found): found for found in _subclasses(object)}
        for base, candidate in notes:
            with suppress(Exception):
                issubclass(classes[candidate], classes[base])


class Schemas:
    """Pydantic models that put off building their validator until it is first used."""

    def notes(self) -> Any:
        return [name for name, model in self._models().items() if model.__pydantic_complete__]

    def warm(self, notes: Any) -> None:
        models = self._models()
        for name in notes:
            with suppress(Exception):
                models[name].model_rebuild(raise_errors=False, _parent_namespace_depth=0)

    def _models(self) -> dict[str, Any]:
        base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
        return {_name(model): model for model in _subclasses(base)} if hasattr(base, "model_rebuild") else {}


class Packages:
    """Installed packages' metadata, which OpenTelemetry reads from every one. Their folder cannot change."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], Any] = {}

    def watch(self) -> None:
        for name in ("entry_points", "requires", "version"):
            setattr(importlib.metadata.PathDistribution, name, self._remembered(name))

    def _remembered(self, name: str) -> property:
        read = getattr(importlib.metadata.Distribution, name).fget

        def answer(distribution: Any) -> Any:
            if not (key := (str(distribution._path), name))[0].startswith(_READ_ONLY):
                return read(distribution)
            if key not in self._answers:
                self._answers[key] = read(distribution)
            return list(found) if type(found := self._answers[key]) is list else found

        return property(answer)

    def notes(self) -> Any:
        return list(self._answers)

    def warm(self, notes: Any) -> None:
        for path, name in notes:
            getattr(importlib.metadata.Distribution.at(path), name)


class TlsContexts:
    """Each client parses all the trusted roots. These are made ahead, and each is handed out once in a session."""

    def __init__(self) -> None:
        self._asked: list[Any] = []
        self._ready: defaultdict[Any, list[ssl.SSLContext]] = defaultdict(list)
        self._create = ssl.create_default_context

    def watch(self) -> None:
        @functools.wraps(self._create)
        def create(purpose: Any = ssl.Purpose.SERVER_AUTH, **roots: Any) -> ssl.SSLContext:
            cafile = roots.get("cafile")
            is_plain = purpose == ssl.Purpose.SERVER_AUTH and not any(roots[name] for name in roots if name != "cafile")
            if is_plain and isinstance(cafile, str | None):
                if ready := self._ready.get(self._key(cafile)):
                    return ready.pop()
                if len(self._asked) < _MAX_TLS_CONTEXTS and not _importing():
                    self._asked.append(cafile)
            return self._create(purpose, **roots)

        ssl.create_default_context = create

    def notes(self) -> Any:
        return self._asked

    def warm(self, notes: Any) -> None:
        for cafile in notes:
            roots = ssl.get_default_verify_paths()
            if all(path.startswith(_READ_ONLY) for path in ([cafile] if cafile else filter(None, roots[:2]))):
                self._ready[self._key(cafile)].append(self._create(cafile=cafile))
        # OpenSSL looks up its algorithms during a process's first handshake.
        with suppress(ssl.SSLWantReadError):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").do_handshake()

    def _key(self, cafile: str | None) -> Any:
        return cafile, ssl.SSLContext, *map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE"))


class Warming:
    """Make it before any dependency is imported."""

    def __init__(self, *, trial: bool = False) -> None:
        packages, contexts, checks = Packages(), TlsContexts(), TypeChecks()
        if trial:
            checks.watch()
        packages.watch()
        contexts.watch()
        # Type checks go last: registering a class, as an import may, empties their caches.
        self._parts: dict[str, Any] = {"packages": packages, "tls": contexts, "schemas": Schemas(), "types": checks}

    def notes(self) -> dict[str, Any]:
        return {name: part.notes() for name, part in self._parts.items()}

    def warm(self, notes: dict[str, Any]) -> None:
        steps: list[Callable[[], None]] = [openai_turn.rehearse]
        steps += [functools.partial(part.warm, notes.get(name, [])) for name, part in self._parts.items()]
        for step in steps:
            with suppress(Exception):  # Sessions then do that work themselves.
                step()


def _importing() -> bool:
    """What an import does, the template's imports do too."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None


def _name(found: type) -> str:
    return f"{getattr(found, '__module__', '')}:{found.__qualname__}"


def _subclasses(base: Any) -> Iterator[type]:
    seen, waiting = set(), [base]
    while waiting:
        if id(found := waiting.pop()) not in seen:
            seen.add(id(found))
            waiting += type.__subclasses__(found)
            yield found
