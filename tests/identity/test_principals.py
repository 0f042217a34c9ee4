"""Tokens at a real server, through the stock clients."""

import json
import re
import shlex
import uuid

import pytest

from innkeep.errors import Conflict, Invalid
from innkeep.identity import Role, principals
from tests.identity.issuer import AUDIENCE, TENANT, Issuer
from tests.identity.support import bearer, command
from tests.support import files_holding, refusal, status


@pytest.fixture(scope="module")
def entra():
    with Issuer(f"/{TENANT}/v2.0", "RS256") as issuer:
        yield issuer


@pytest.fixture(scope="module")
def generic():
    with Issuer("/realms/staff/") as issuer:
        yield issuer


@pytest.fixture(scope="module")
def down():
    with Issuer() as issuer:
        issuer.status = 502
        yield issuer


@pytest.fixture(scope="module")
def strict(new_inn, entra, generic, down):
    issuers = {"INNKEEP_OIDC_ISSUER": f"{entra.url} {generic.url} {down.url}"}
    with new_inn("--oidc-audience", AUDIENCE, environment=issuers) as inn:
        yield inn


@pytest.fixture(scope="module")
def lenient(new_inn, entra, generic):
    flags = ["--oidc-issuer", entra.url, "--oidc-issuer", generic.url, "--oidc-audience", AUDIENCE]
    with new_inn(*flags, "--oidc-role", "invoke") as inn:
        yield inn


def entra_token(entra, oid, **claims):
    return entra.token(oid=oid, sub=uuid.uuid4().hex, tid=TENANT, ver="2.0", idtyp="app", **claims)


def map_to(inn, issuer, principal_id, name, *roles, **options):
    with inn.database() as database:
        principal = principals.named(issuer.url, principal_id)
        database.write_now(principals.add, principal, name, list(map(Role, roles)), **options)


def conversations(inn, token, user=None):
    return bearer(inn, token, user).openai().conversations


def test_an_unmapped_principal_has_no_role_and_the_refusal_says_how_to_map_it(strict, entra):
    oid = str(uuid.uuid4())
    client = conversations(strict, entra_token(entra, oid, roles=["admin"], scp="admin"))
    code, error = refusal(client.create)
    assert (code, error["code"]) == (403, "no_role")

    cure = shlex.split(re.search("`innkeep (.*)`", error["message"])[1].replace("NAME", "reports"))
    assert command(strict, *cure).returncode == 0
    made = client.create()
    assert strict.caller("reports").openai().conversations.retrieve(made.id).id == made.id
    listed = json.loads(command(strict, "principals", "list", "--json").stdout)
    assert [(each["caller"], each["roles"]) for each in listed if each["id"] == oid] == [("reports", ["invoke"])]

    removal = ["principals", "remove", "--issuer", entra.url, "--id", oid]
    assert command(strict, *removal).returncode == 0
    assert status(lambda: client.retrieve(made.id)) == 403
    assert "not mapped" in command(strict, *removal).stderr


def test_changing_credentials_strands_no_data(strict, entra, generic):
    made = strict.user("ana", of="shop").openai().conversations.create()
    map_to(strict, entra, "shop-object", "shop", "delegate")
    map_to(strict, generic, "service|shop", "shop", "delegate")
    for token in (entra_token(entra, "shop-object"), generic.token(sub="service|shop")):
        assert conversations(strict, token, "ana").retrieve(made.id).id == made.id
        assert status(lambda token=token: conversations(strict, token, "bo").retrieve(made.id)) == 404


def test_a_principal_has_only_its_mapped_roles(strict, generic):
    token = generic.token(sub="operator")
    deletion = bearer(strict, token).project.agents.delete
    map_to(strict, generic, "operator", "operator", "invoke")
    assert status(lambda: deletion("absent")) == 403
    map_to(strict, generic, "operator", "operator", "admin")
    assert status(lambda: deletion("absent")) == 404
    assert status(conversations(strict, token, "ana").create) == 403
    with pytest.raises(Conflict, match="is the caller operator"):
        map_to(strict, generic, "operator", "somebody", "admin")


def test_each_unmapped_principal_is_a_caller_of_its_own(lenient, entra, generic):
    made = conversations(lenient, entra_token(entra, "same")).create()
    assert conversations(lenient, entra_token(entra, "same")).retrieve(made.id).id == made.id
    for other in (entra_token(entra, "different"), generic.token(sub="same"), lenient.caller("same").key):
        assert status(lambda other=other: conversations(lenient, other).retrieve(made.id)) == 404
    assert status(conversations(lenient, entra_token(entra, "same"), "ana").create) == 403


def test_mapping_a_principal_never_strands_what_it_stored_unasked(lenient, generic):
    first, second = (conversations(lenient, generic.token(sub=name)) for name in ("first", "second"))
    firsts, seconds = first.create(), second.create()

    map_to(lenient, generic, "first", "billing", "invoke")
    assert first.retrieve(firsts.id) == lenient.caller("billing").openai().conversations.retrieve(firsts.id)

    with pytest.raises(Conflict, match="--leave-data"):
        map_to(lenient, generic, "second", "billing", "invoke")
    assert second.retrieve(seconds.id)
    map_to(lenient, generic, "second", "billing", "invoke", leave_data=True)
    assert second.retrieve(firsts.id)


def test_a_running_server_follows_a_key_rotation(lenient, entra):
    made = conversations(lenient, entra_token(entra, "steady")).create()
    old = entra_token(entra, "steady")
    entra.published.clear()
    entra.rotate("RS256")
    assert conversations(lenient, entra_token(entra, "steady")).retrieve(made.id).id == made.id
    assert status(conversations(lenient, old).create) == 401
    assert not files_holding(lenient, old.rpartition(".")[2])


def test_an_unreachable_issuer_is_a_503_and_harms_nobody_else(strict, down):
    answer = bearer(strict, down.token()).http.get("/agents")
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "issuer_unavailable")
    assert down.url in answer.json()["error"]["message"]
    assert answer.headers["x-should-retry"] == "true"
    assert strict.admin.http.get("/agents").is_success


def test_a_server_with_no_issuer_takes_no_token(inn, generic):
    fetches = generic.key_fetches
    answer = bearer(inn, generic.token()).http.get("/agents")
    assert (answer.status_code, generic.key_fetches) == (401, fetches)
    assert "--oidc-issuer" in answer.json()["error"]["message"]


@pytest.mark.parametrize(("issuer", "principal_id"), [("login.example", "a"), ("https://a#b", "c"), ("https://a", "")])
def test_a_mistyped_principal_is_refused(issuer, principal_id):
    with pytest.raises(Invalid):
        principals.named(issuer, principal_id)
