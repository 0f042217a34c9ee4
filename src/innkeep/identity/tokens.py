"""OIDC bearer tokens. A token says who the principal is; what it may do is never read from its claims."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import jwt

from innkeep.errors import Unauthenticated
from innkeep.identity.principals import Principal, is_principal_id
from innkeep.identity.signing_keys import ALGORITHMS, SigningKeys
from innkeep.settings import Settings

CLOCK_SKEW_SECONDS = 60
MAX_TOKEN_LENGTH = 32 << 10


def looks_like_token(credential: str) -> bool:
    return credential.count(".") == 2


class TokenVerifier:
    def __init__(self, settings: Settings) -> None:
        self._audiences = settings.oidc_audience
        issuers = (issuer.rstrip("/") for issuer in settings.oidc_issuer)
        self._keys = {issuer: SigningKeys(issuer, settings.oidc_jwks_url, settings.oidc_refresh) for issuer in issuers}

    async def verify(self, token: str) -> Principal:
        header, unverified = _parse(token)
        if header.get("alg") not in ALGORITHMS:
            raise _refused(f"is not signed with one of {', '.join(ALGORITHMS)}.")
        issuer = str(unverified.get("iss")).rstrip("/")
        keys = self._keys.get(issuer)
        if keys is None:
            raise _refused(f"is from {issuer[:200]!a}, which is not trusted. The operator can add it as --oidc-issuer.")
        claims = self._claims(token, header, await keys.cached()) or self._claims(token, header, await keys.fresh())
        if claims is None:
            raise _refused("is not signed by a key that its issuer publishes. Get a new token.")
        principal_id = claims.get("oid") or claims.get("sub")
        if not (isinstance(principal_id, str) and is_principal_id(principal_id)):
            raise _refused("names nobody: it needs an `oid` or `sub` of 1 to 256 printable characters.")
        return Principal(issuer, principal_id)

    def _claims(self, token: str, header: dict[str, Any], keys: Iterable[jwt.PyJWK]) -> dict[str, Any] | None:
        """None if none of the keys signed it."""
        for key in keys:
            if key.algorithm_name == header["alg"] and header.get("kid") in (None, key.key_id):
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError):
                    return self._decode(token, key)
        return None

    def _decode(self, token: str, key: jwt.PyJWK) -> dict[str, Any]:
        try:
            return jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],
                audience=self._audiences,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "aud"], "enforce_minimum_key_length": True},
            )
        except jwt.InvalidSignatureError:
            raise
        except jwt.ExpiredSignatureError:
            raise _refused("has expired. Get a new token.") from None
        except jwt.ImmatureSignatureError:
            raise _refused("is not valid yet. Check the clocks of the issuer and this server.") from None
        except jwt.InvalidAudienceError:
            raise _refused(f"is for another audience. Ask for one for {' or '.join(self._audiences)}.") from None
        except jwt.InvalidTokenError as error:
            raise _refused(f"is not valid: {error}.") from None


def _parse(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    if len(token) > MAX_TOKEN_LENGTH:
        raise _refused(f"is over the limit of {MAX_TOKEN_LENGTH >> 10} KiB. Ask the issuer for fewer claims.")
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.InvalidTokenError, RecursionError):
        raise _refused("is not a well-formed JWT. Send it as the issuer gave it.") from None
    return parts["header"], parts["payload"]


def _refused(reason: str) -> Unauthenticated:
    return Unauthenticated(f"The token {reason}", code="invalid_token")
