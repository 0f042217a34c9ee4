"""Work done ahead in a template changes no result."""

import ssl
from dataclasses import replace
from pathlib import Path

import certifi
import pytest

from tests.sandbox.harness import Session, build, prepare, site_packages

FRAMEWORK = Path(__file__).parents[1] / "sample_agents" / "framework"


async def test_a_tls_context_made_ahead_is_handed_out_once(open_backend, tmp_path):
    prelude = "import ssl; first = ssl.create_default_context(cafile='/etc/roots.pem'); first.check_hostname = False"
    program = build(tmp_path / "p", prelude, mounts={"/etc/roots.pem": Path(certifi.where())})
    assert (await prepare(backend := open_backend(), program)).kind == "fork"
    source = """
        import ssl, __main__ as main
        second = ssl.create_default_context(cafile="/etc/roots.pem")
        result = [second.check_hostname, main.first.cert_store_stats(), second.cert_store_stats()]
    """
    roots = ssl.create_default_context(cafile=certifi.where()).cert_store_stats()
    assert await (await Session.start(backend, program)).run(source) == [True, roots, roots]


async def test_package_metadata_reads_the_same(open_backend, tmp_path):
    prelude = "import importlib.metadata as m; m.entry_points(); m.version('tool'); m.requires('tool').clear()"
    program = build(tmp_path / "p", prelude)
    (info := site_packages(program.folder) / "tool-1.5.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tool\nVersion: 1.5\nRequires-Dist: other\n")
    (info / "entry_points.txt").write_text("[plugins]\nhammer = tool:hammer\n")
    assert (await prepare(backend := open_backend(), program)).kind == "fork"
    source = """
        import importlib.metadata as m
        [plugin] = m.entry_points(group="plugins")
        result = [m.version("tool"), m.requires("tool"), plugin.value, plugin.dist.name]
    """
    assert await (await Session.start(backend, program)).run(source) == ["1.5", ["other"], "tool:hammer", "tool"]


async def test_the_openai_client_has_built_its_validators_before_the_session_starts(open_backend, tmp_path):
    program = build(tmp_path / "p", "import openai.resources.responses.responses")
    (program.folder / "venv/lent").mkdir()
    program = replace(program, mounts={"/venv/lent": Path(pytest.__file__).parents[1]})
    (site_packages(program.folder) / "lent.pth").write_text("/venv/lent")
    assert (mode := await prepare(backend := open_backend(), program)).kind == "fork", mode.reason
    source = "import openai.types.responses as types; result = types.ResponseTextDeltaEvent.__pydantic_complete__"
    assert await (await Session.start(backend, program)).run(source) is True


def test_an_agent_framework_agent_is_forked_by_the_real_server(inn):
    agent = inn.deploy(FRAMEWORK)
    assert inn.admin.http.get(f"/agents/{agent}").json()["versions"]["latest"]["session_start"]["kind"] == "fork"
    inn.model.say("Pack light.")
    answer = inn.user("forked").say(agent, "Hello")
    assert answer.output_text == "Pack light."
    assert "cold" not in inn.session_log(agent, answer.agent_session_id)
