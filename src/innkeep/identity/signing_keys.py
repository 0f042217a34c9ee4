"""An issuer's published keys: found by discovery, cached, and fetched again when a token needs a new one."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import Any

import aiohttp
from jwt import PyJWK, PyJWTError
from pydantic import BaseModel, ValidationError

from innkeep.errors import BadGateway, Unavailable
from innkeep.settings import is_secure_url
from innkeep.wire import Json, Model, read_whole

logger = logging.getLogger(__name__)

# With a shared-secret algorithm, whoever can check a token can also make one.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
FETCH_TIMEOUT_SECONDS = 10
# Anyone can send a token that names an unknown key, so fetches are rationed: a few at once, then one per interval.
FETCH_BURST = 5
FETCH_INTERVAL_SECONDS = 5
REFRESHES_MISSED_AT_MOST = 12


class _Discovery(BaseModel):
    issuer: str
    jwks_uri: str


class _KeySet(BaseModel):
    keys: list[Json]


class _Unusable(Exception):
    """The issuer gave no keys. The text completes "the issuer ..."."""


class SigningKeys:
    def __init__(self, issuer: str, jwks_url: str | None, refresh_seconds: float) -> None:
        self._issuer, self._jwks_url, self._refresh_seconds = issuer, jwks_url, refresh_seconds
        self._keys: list[PyJWK] = []
        self._fetched_at = self._rationed_until = -math.inf
        self._failure: str | None = None
        self._fetching: asyncio.Task[None] | None = None

    async def cached(self) -> list[PyJWK]:
        """The keys as last seen. They outlast a short outage of the issuer, and no request waits for it twice."""
        if not self._within(refreshes=1):
            fetching = self._start_fetch()
            if fetching and not (self._failure and self._within(REFRESHES_MISSED_AT_MOST)):
                await asyncio.shield(fetching)
        if self._failure and not self._within(REFRESHES_MISSED_AT_MOST):
            raise self._unavailable()
        return self._keys

    async def fresh(self) -> list[PyJWK]:
        """For a token that no cached key signed."""
        if fetching := self._start_fetch():
            await asyncio.shield(fetching)
        if self._failure:
            raise self._unavailable()
        return self._keys

    def _within(self, refreshes: int) -> bool:
        return time.monotonic() - self._fetched_at < refreshes * self._refresh_seconds

    def _start_fetch(self) -> asyncio.Task[None] | None:
        if self._fetching and not self._fetching.done():
            return self._fetching
        now = time.monotonic()
        is_routine = not self._failure and not self._within(refreshes=1)
        if not is_routine:
            if self._rationed_until - now > (FETCH_BURST - 1) * FETCH_INTERVAL_SECONDS:
                return None
            self._rationed_until = max(self._rationed_until, now) + FETCH_INTERVAL_SECONDS
        self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            async with aiohttp.ClientSession(trust_env=True) as http:
                published = await _get(http, self._jwks_url or await self._discover(http), _KeySet)
        except _Unusable as problem:
            self._failure = str(problem)
            logger.warning("no keys from a token issuer", extra={"issuer": self._issuer, "cause": self._failure})
        else:
            self._keys = [key for jwk in published.keys for key in _verifiers(jwk)]
            self._fetched_at, self._failure = time.monotonic(), None

    async def _discover(self, http: aiohttp.ClientSession) -> str:
        found = await _get(http, f"{self._issuer}/.well-known/openid-configuration", _Discovery)
        if found.issuer.rstrip("/") != self._issuer:
            raise _Unusable(f"calls itself {found.issuer[:200]!a} in its discovery document")
        if not is_secure_url(found.jwks_uri):
            raise _Unusable("does not publish its keys over https")
        return found.jwks_uri

    def _unavailable(self) -> Unavailable:
        return Unavailable(
            f"The token cannot be checked, because the issuer {self._issuer} {self._failure}. "
            "Try again shortly; if it lasts, the operator should check --oidc-issuer and --oidc-jwks-url.",
            code="issuer_unavailable",
            retry_after=FETCH_INTERVAL_SECONDS,
        )


async def _get(http: aiohttp.ClientSession, url: str, document: type[Model]) -> Model:
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS), http.get(url, allow_redirects=False) as answer:
            if answer.status != 200:
                raise _Unusable(f"answered with status {answer.status}")
            return document.model_validate_json(await read_whole(answer.content.iter_any()))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _Unusable(f"cannot be reached ({type(error).__name__})") from None
    except (ValidationError, BadGateway):
        raise _Unusable("did not answer with a discovery document and a key set") from None


def _verifiers(jwk: dict[str, Any]) -> list[PyJWK]:
    """One for each algorithm that the key may serve. Entra's keys name none."""
    verifiers = []
    if jwk.get("use", "sig") == "sig" and "d" not in jwk:  # "d" is the private half, which is now public
        for algorithm in ALGORITHMS:
            if jwk.get("alg", algorithm) == algorithm:
                with suppress(PyJWTError):
                    verifiers.append(PyJWK(jwk, algorithm))
    return verifiers
