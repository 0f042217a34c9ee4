"""An OIDC issuer on loopback, with Entra's paths and key format or a generic provider's."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "https://ai.azure.com"
TENANT = "3f0c2b1a-7d54-4e0b-9a11-5c6d7e8f9a0b"
NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Issuer:
    def __init__(self, path="", algorithm="ES256"):
        self.published, self.key_fetches, self.status = {}, 0, 200
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"issuer": self}))
        origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url, self.jwks_url = origin + path, f"{origin}/keys"
        self.discovery_path = f"{path.rstrip('/')}/.well-known/openid-configuration"
        self.discovery = {"issuer": self.url, "jwks_uri": self.jwks_url}
        self.rotate(algorithm)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def rotate(self, algorithm="ES256", *, key=None, kid=None):
        """Publish a key and sign with it from now on. Like Entra's, it does not name its algorithm."""
        self.algorithm, self.key, self.kid = algorithm, key or NEW_KEY[algorithm](), kid or uuid.uuid4().hex
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.published[self.kid] = {**public, "kid": self.kid, "use": "sig"}

    def claims(self, **changes):
        """A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "someone", "exp": int(time.time()) + 3600} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, **changes):
        return jwt.encode(self.claims(**changes), self.key, self.algorithm, {"kid": self.kid})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.issuer
        issuer.key_fetches += self.path == "/keys"
        documents = {"/keys": {"keys": list(issuer.published.values())}, issuer.discovery_path: issuer.discovery}
        self.send_response(issuer.status if self.path in documents else 404)
        self.end_headers()
        self.wfile.write(json.dumps(documents.get(self.path)).encode())

    def log_message(self, *_):
        pass
