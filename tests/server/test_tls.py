import socket
import ssl
import stat
from datetime import UTC, datetime, timedelta

import certifi
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from innkeep.db import Database
from innkeep.server import tls
from innkeep.settings import Settings
from tests.support import SAMPLE_AGENTS, said


def strict_client(**trusted):
    """With the checks that Python turns on by default from 3.13."""
    context = ssl.create_default_context(**trusted)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def handshake(server, client, name):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    sides = client.wrap_bio(down, up, server_hostname=name), server.wrap_bio(up, down, server_side=True)
    for side in sides * 3:
        try:
            side.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return sides[0].getpeercert()


def prepare(data, **settings):
    with Database(data) as database:
        return tls.prepare(Settings(data=data, **settings), database)


def self_signed(folder):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=ours"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem, files = serialization.Encoding.PEM, (folder / "chain.pem", folder / "key.pem")
    files[0].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    files[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "::1", "inn.example", "bücher.example", "192.0.2.7"])
def test_the_generated_certificate_passes_strict_checks_for_each_name(tmp_path, name):
    made = prepare(tmp_path, hostname=("Inn.Example", "bücher.example", "192.0.2.7"))
    assert handshake(made.public, strict_client(cafile=made.all_cas), name)


@pytest.mark.parametrize("name", ["bank.example", "192.0.2.8"])
def test_even_with_its_key_the_authority_cannot_vouch_for_another_host(tmp_path, name):
    made = prepare(tmp_path)
    with Database(tmp_path) as database:
        forged = tls._context_for(database.write_now(tls._authority_covering, ["localhost"]), [name], tmp_path)
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
        handshake(forged, strict_client(cafile=made.all_cas), name)


def test_the_bundle_adds_to_the_public_roots_and_lasts_across_restarts(tmp_path):
    bundle = prepare(tmp_path).all_cas.read_text()
    assert certifi.contents().strip() in bundle and "PRIVATE KEY" not in bundle
    assert prepare(tmp_path).all_cas.read_text() == bundle

    wider = prepare(tmp_path, hostname=("inn.example",))
    assert handshake(wider.public, strict_client(cafile=wider.all_cas), "inn.example")


def test_an_operators_certificate_is_served_and_sandboxes_still_reach_the_platform(start_inn, tmp_path):
    chain, key = self_signed(tmp_path)
    inn = start_inn(f"--tls-certificate={chain}", f"--tls-key={key}")
    with socket.create_connection(("127.0.0.1", inn.admin.http.base_url.port)) as plain:
        secured = ssl.create_default_context(cafile=chain).wrap_socket(plain, server_hostname="localhost")
        assert secured.getpeercert()["subject"] == ((("commonName", "ours"),),)
        secured.close()
    assert said(inn.user("ana").say(inn.deploy(SAMPLE_AGENTS / "probe"), "result = 1"))["result"] == 1


def test_a_wrong_pair_of_files_is_named(tmp_path):
    chain, key = self_signed(tmp_path)
    with pytest.raises(OSError, match=r"key\.pem and .*chain\.pem are not a PEM certificate"):
        prepare(tmp_path / "data", tls_certificate=key, tls_key=chain)


def test_other_users_of_the_host_can_read_only_the_certificates(inn, probe, ana):
    ana.say(probe, "pass")
    entries = {entry.name: entry.stat() for entry in inn.data.iterdir()}
    readable = {name for name, about in entries.items() if about.st_size and about.st_mode & stat.S_IROTH}
    assert readable - {"ballast"} == {"ca.pem", "ca-only.pem"}  # the ballast only holds space
