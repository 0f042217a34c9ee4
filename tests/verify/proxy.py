"""A TLS proxy on loopback, in front of a test's own server, that damages requests as a careless gateway would."""

import datetime
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from innkeep.settings import PROJECT_PATH

NOT_PASSED = {"host", "content-length", "transfer-encoding", "connection"}


def certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "proxy.pem").write_bytes(signed.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return folder / "proxy.pem"


@contextmanager
def proxy(inn, folder, damage):
    """Yields its endpoint and certificate. `damage` changes a request in place, or returns the answer to it."""
    upstream = httpx.Client(verify=ssl.create_default_context(cafile=inn.ca), timeout=300, trust_env=False)

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            headers = {name: value for name, value in self.headers.items() if name.lower() not in NOT_PASSED}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            url = inn.url.removesuffix(PROJECT_PATH) + self.path
            request = httpx.Request(self.command, url, headers=headers, content=body)
            answer = damage(request) or upstream.send(request)
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                if name not in NOT_PASSED:
                    self.send_header(name, value)
            self.send_header("content-length", len(answer.content))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = do_DELETE = relay

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(folder))
    with upstream, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"https://localhost:{server.server_port}{PROJECT_PATH}", pem
        finally:
            server.shutdown()
