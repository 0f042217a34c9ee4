"""The verifier against an issuer that the test runs, with a clock that the test moves."""

import asyncio
import base64
import hmac
import json
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from innkeep.errors import Unauthenticated, Unavailable
from innkeep.identity import signing_keys
from innkeep.identity.principals import Principal
from innkeep.identity.signing_keys import FETCH_BURST, FETCH_INTERVAL_SECONDS, REFRESHES_MISSED_AT_MOST
from innkeep.identity.tokens import TokenVerifier
from innkeep.settings import Settings
from tests.identity.issuer import AUDIENCE, NEW_KEY, Issuer

REFRESH = Settings().oidc_refresh


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(signing_keys, "time", clock)
    return clock


@pytest.fixture
def verify(issuer, clock):
    return verifier(issuer.url)


def verifier(*issuers, **settings):
    return TokenVerifier(Settings(oidc_issuer=issuers, oidc_audience=("api://other", AUDIENCE), **settings)).verify


def segment(content):
    raw = content if isinstance(content, bytes) else json.dumps(content).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


@pytest.mark.parametrize("algorithm", NEW_KEY)
async def test_each_kind_of_asymmetric_key_works(issuer, verify, algorithm):
    issuer.rotate(algorithm)
    assert await verify(issuer.token()) == Principal(issuer.url, "someone")


async def test_the_principal_is_oid_else_sub(issuer, verify):
    assert (await verify(issuer.token(oid="object", sub="pairwise"))).id == "object"
    assert (await verify(issuer.token(sub="auth0|42", aud=["x", AUDIENCE]))).id == "auth0|42"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "https://graph.example"}, "another audience"),
        ({"aud": None}, "aud"),
        ({"exp": None}, "exp"),
        ({"exp": "soon"}, "not valid"),
        ({"exp": 1}, "expired"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"sub": None}, "names nobody"),
        ({"oid": {"a": 1}}, "names nobody"),
        ({"sub": "a\0b"}, "names nobody"),
        ({"sub": "\ud800"}, "names nobody"),
        ({"iss": None}, "not trusted"),
        ({"padding": "x" * 40_000}, "32 KiB"),
    ],
)
async def test_a_wrong_claim_is_refused_by_name(issuer, verify, claims, cause):
    with pytest.raises(Unauthenticated, match=cause):
        await verify(issuer.token(**claims))


async def test_clocks_may_differ_a_little(issuer, verify):
    assert await verify(issuer.token(nbf=int(time.time()) + 30))


async def test_only_asymmetric_signatures_count(issuer, verify):
    public = issuer.key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    issuer.published["shared"] = {"kty": "oct", "kid": "shared", "alg": "HS256", "k": segment(public)}
    for header in ({"alg": "none"}, {"alg": "HS256", "kid": issuer.kid}, {"alg": "HS256", "kid": "shared"}):
        signed = f"{segment(header)}.{segment(issuer.claims())}"
        for signature in (b"", hmac.digest(public, signed.encode(), "sha256")):
            with pytest.raises(Unauthenticated, match="not signed with one of"):
                await verify(f"{signed}.{segment(signature)}")


@pytest.mark.filterwarnings("ignore:The RSA key")
async def test_weak_keys_and_keys_for_other_uses_sign_nothing(issuer, verify):
    issuer.rotate("RS256", key=rsa.generate_private_key(65537, 1024))
    tokens = [issuer.token()]
    for marked in ({"use": "enc"}, {"alg": "ES384"}):
        issuer.rotate()
        issuer.published[issuer.kid] |= marked
        tokens.append(issuer.token())
    for token in tokens:
        with pytest.raises(Unauthenticated, match="not signed by a key"):
            await verify(token)


async def test_one_issuer_cannot_speak_for_another_and_an_unknown_one_is_never_called(issuer):
    with Issuer() as second, Issuer() as unknown:
        verify = verifier(issuer.url, second.url)
        assert await verify(second.token()) != await verify(issuer.token())
        with pytest.raises(Unauthenticated, match="not signed by a key"):
            await verify(second.token(iss=issuer.url))
        with pytest.raises(Unauthenticated, match="--oidc-issuer"):
            await verify(unknown.token())
        pointing = {"kid": unknown.kid, "jku": unknown.jwks_url, "jwk": unknown.published[unknown.kid]}
        with pytest.raises(Unauthenticated):
            await verify(jwt.encode(issuer.claims(), unknown.key, "ES256", pointing))
        assert unknown.key_fetches == 0


async def test_keys_are_fetched_once_for_many_requests(issuer, verify):
    await asyncio.gather(*(verify(issuer.token()) for _ in range(20)))
    await verify(jwt.encode(issuer.claims(), issuer.key, "ES256"))  # it names no key
    assert issuer.key_fetches == 1


@pytest.mark.parametrize("same_name", [False, True])
async def test_a_new_key_works_at_once(issuer, verify, same_name):
    await verify(issuer.token())
    issuer.rotate(kid=issuer.kid if same_name else None)
    assert await verify(issuer.token())


async def test_a_withdrawn_key_stops_working(issuer, verify, clock):
    old = issuer.token()
    await verify(old)
    issuer.published.clear()
    clock.now += REFRESH
    with pytest.raises(Unauthenticated, match="not signed by a key"):
        await verify(old)


async def test_unknown_keys_cause_few_fetches_and_only_delay_a_new_key(issuer, verify, clock):
    good = issuer.token()
    for number in range(50):
        with pytest.raises(Unauthenticated):
            await verify(jwt.encode(issuer.claims(), issuer.key, "ES256", {"kid": str(number)}))
    assert issuer.key_fetches == 1 + FETCH_BURST
    assert await verify(good)
    issuer.rotate()
    clock.now += FETCH_INTERVAL_SECONDS
    assert await verify(issuer.token())


async def test_known_keys_outlast_a_short_outage_but_not_a_long_one(issuer, verify, clock):
    token = issuer.token()
    await verify(token)
    issuer.status = 500
    clock.now += REFRESH
    assert await verify(token)
    clock.now += REFRESH * REFRESHES_MISSED_AT_MOST
    for _ in range(20):
        with pytest.raises(Unavailable, match="status 500"):
            await verify(token)
    issuer.status = 200
    clock.now += FETCH_INTERVAL_SECONDS
    assert await verify(token)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"issuer": "https://other.example"}, "calls itself"),
        ({"jwks_uri": "ftp://127.0.0.1/keys"}, "over https"),
        ({"jwks_uri": None}, "discovery document"),
    ],
)
async def test_a_wrong_discovery_document_is_named(issuer, verify, change, cause):
    issuer.discovery |= change
    with pytest.raises(Unavailable, match=cause):
        await verify(issuer.token())


async def test_a_jwks_url_replaces_discovery(issuer):
    issuer.discovery.clear()
    verify = verifier("https://issuer.example", oidc_jwks_url=issuer.jwks_url)
    assert (await verify(issuer.token(iss="https://issuer.example/"))).issuer == "https://issuer.example"


def test_a_malformed_token_is_only_ever_refused():
    values = st.recursive(st.none() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=2), max_leaves=3)
    fields = st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ", "iss", "exp", "aud"]), values)
    with Issuer() as issuer, asyncio.Runner() as runner:
        verify = verifier(issuer.url)

        @given(fields, fields, st.binary(max_size=80))
        def refused(header, claims, signature):
            parts = ({"alg": "ES256"} | header, issuer.claims() | claims, signature)
            with pytest.raises(Unauthenticated):
                runner.run(verify(".".join(map(segment, parts))))

        refused()
        for token in ("..", "é.é.é", f"{segment(b'[' * 9000)}.e30.", f"{segment([])}.{segment([])}."):
            with pytest.raises(Unauthenticated):
                runner.run(verify(token))
