import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from innkeep.agents.manifest import read_manifests
from innkeep.errors import Invalid
from tests.agents.zips import write

AZURE_YAML = """\
name: shop
services:
  ai-project:
    host: azure.ai.project
    deployments: [{name: small}]
  web:
    host: containerapp
    project: web
  helper:
    host: azure.ai.agent
    project: src/helper
    language: python
    uses: [ai-project]
    kind: hosted
    name: shop-helper
    description: >
      Hilft beim Einkauf für alle.
    metadata:
      calls: [billing, stock]
      session_sharing: shared
    codeConfiguration:
      runtime: python_3_13
      entryPoint: main.py
    protocols:
      - protocol: invocations
        version: 2.0.0
    env:
      MODEL: ${MODEL}
      FOUNDRY_PROJECT_ENDPOINT: ${FOUNDRY_PROJECT_ENDPOINT}
      COUNTRY: no
      RATE: 1.10
    container:
      resources:
        cpu: 0.5
        memory: 1Gi
    sessionConfiguration:
      idleTimeoutSeconds: 300
"""
REQUEST = {
    "description": "Hilft beim Einkauf für alle.",
    "metadata": {"calls": "billing,stock", "session_sharing": "shared"},
    "definition": {
        "kind": "hosted",
        "cpu": "0.5",
        "memory": "1Gi",
        "protocol_versions": [{"protocol": "invocations", "version": "2.0.0"}],
        "environment_variables": {"MODEL": "small", "COUNTRY": "no", "RATE": "1.10"},
        "code_configuration": {
            "runtime": "python_3_13",
            "entry_point": ["python", "main.py"],
            "dependency_resolution": "remote_build",
        },
        "session_configuration": {"idle_timeout_seconds": 300},
    },
}
AGENT_YAML = """\
kind: hosted
name: shop-helper
description: Hilft beim Einkauf für alle.
metadata: {calls: "billing,stock", session_sharing: shared}
protocols: [{protocol: invocations, version: 2.0.0}]
code_configuration: {runtime: python_3_13, entry_point: main.py}
session_configuration: {idle_timeout_seconds: 300}
resources: {cpu: "0.5", memory: 1Gi}
environment_variables:
  - {name: MODEL, value: "${MODEL}"}
  - {name: COUNTRY, value: no}
  - {name: RATE, value: 1.10}
"""
BARE_SERVICE = "services:\n  helper:\n    host: azure.ai.agent\n    project: src/helper\n"


def with_settings(folder, settings, **environ):
    write(folder, {"src/helper/main.py": "", "azure.yaml": BARE_SERVICE + textwrap.indent(settings, "    ")})
    [manifest] = read_manifests(folder, environ)
    return manifest


@pytest.mark.parametrize(
    "files",
    [
        {"azure.yaml": AZURE_YAML},
        {"Azure.yml": AZURE_YAML.replace("\n", "\r\n").replace("src/helper", r"src\helper").encode("utf-8-sig")},
        {"azure.yaml": AZURE_YAML.encode("utf-16")},
        {"azure.yaml": AZURE_YAML.replace("sessionConfiguration", "SessionConfiguration")},
        {"azure.yaml": BARE_SERVICE, "src/helper/agent.yaml": AGENT_YAML},
        {"azure.yaml": BARE_SERVICE + "    $ref: ./agents/helper.yaml", "agents/helper.yaml": AGENT_YAML},
        {"azure.yaml": BARE_SERVICE + "    config:\n" + textwrap.indent(AGENT_YAML, " " * 6)},
        {"src/helper/agent.yaml": AGENT_YAML},
        {"src/helper/agent.yaml": "resources: [{kind: model}]\ntemplate:\n" + textwrap.indent(AGENT_YAML, "  ")},
    ],
)
def test_every_form_that_azd_has_used_gives_the_same_request(tmp_path, files):
    write(tmp_path, {"src/helper/main.py": "", **files})
    [manifest] = read_manifests(tmp_path / "src/helper", {"MODEL": "small"})
    assert (manifest.name, manifest.source) == ("shop-helper", tmp_path / "src/helper")
    assert (manifest.request, manifest.notes) == (REQUEST, [])


def test_a_folder_with_only_code_gets_defaults(tmp_path):
    folder = write(tmp_path / "My Agent (2)", {"app.py": "app = InvocationAgentServerHost()"})
    [manifest] = read_manifests(folder, {})
    definition = manifest.request["definition"]
    assert manifest.name == "My-Agent-2"
    assert definition["protocol_versions"] == [{"protocol": "invocations", "version": "2.0.0"}]
    assert definition["code_configuration"]["entry_point"] == ["python", "app.py"]
    assert definition["code_configuration"]["runtime"] == f"python_3_{sys.version_info.minor}"
    [renamed] = read_manifests(folder, {}, name="other", runtime="python_3_12")
    assert renamed.name == "other"
    assert renamed.request["definition"]["code_configuration"]["runtime"] == "python_3_12"


def test_several_services(tmp_path):
    services = "".join(f"  {name}: {{host: azure.ai.agent, project: {name}}}\n" for name in "ab")
    services += "  voice: {host: azure.ai.agent, kind: prompt-voice}\n"
    write(tmp_path, {"azure.yaml": f"services:\n{services}", "a/main.py": "", "b/main.py": ""})
    assert [manifest.name for manifest in read_manifests(tmp_path, {})] == ["a", "b"]
    assert [manifest.source.name for manifest in read_manifests(tmp_path, {}, name="b")] == ["b"]
    with pytest.raises(Invalid, match="Choose from a, b"):
        read_manifests(tmp_path, {}, name="c")


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        (
            "codeConfiguration: {entryPoint: '-m pkg.run --protocol responses'}",
            "python -m pkg.run --protocol responses",
        ),
        (r"codeConfiguration: {entryPoint: '.\src\run.py'}", "python ./src/run.py"),
        ("codeConfiguration: {entryPoint: [python3, run.py]}", "python3 run.py"),
        ("startupCommand: uv run --no-sync python run.py", "python run.py"),
        ("startupCommand: uvicorn run:app", "uvicorn run:app"),
    ],
)
def test_commands(tmp_path, setting, command):
    assert (
        with_settings(tmp_path, setting).request["definition"]["code_configuration"]["entry_point"] == command.split()
    )


def test_variables_come_from_the_shell_then_azd_then_dotenv(tmp_path):
    files = {
        ".env": "A=dotenv\r\nB=dotenv\r\nC=dotenv\r\nUNNAMED=secret".encode("utf-8-sig"),
        ".azure/config.json": '{"defaultEnvironment": "dev"}',
        ".azure/dev/.env": 'B="azd"\nC="azd"',
    }
    setting = "env:\n  X: ${A} ${B} ${C} ${D:-default} $${A} $5\n  EMPTY:"
    manifest = with_settings(write(tmp_path, files), setting, C="shell")
    expected = {"X": "dotenv azd shell default ${A} $5", "EMPTY": ""}
    assert manifest.request["definition"]["environment_variables"] == expected


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("env: {KEY: '${MISSING}'}", r"KEY of helper needs \$\{MISSING\}"),
        ("env: {KEY: '${{connections.search.key}}'}", "only Azure fills in"),
        ("sessionConfiguration: {idleTimeout: 5}", "idleTimeout: there is no such setting"),
        ("sessionConfiguration: {idleTimeoutSeconds: 5m}", "idle_timeout_seconds: .*integer"),
        ("name: a\nname: b", "'name' is given twice"),
        ("name: [a", "not valid YAML"),
        ("name: " + "[" * 5000, "not valid YAML"),
        ("policies: [{type: rai_policy}]", "no content filter"),
        ("metadata: {a: {b: c}}", "nested"),
        ("$ref: gone.yaml", r"gone\.yaml cannot be read"),
        ("kind: prompt-voice", "no hosted agent"),
        ('startupCommand: python "a.py', "stray quote"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_honoured_is_named(tmp_path, setting, cause):
    with pytest.raises(Invalid, match=cause):
        with_settings(tmp_path, setting)


def test_an_unused_setting_is_noted(tmp_path):
    assert with_settings(tmp_path, "toolboxes: [tools]").notes == [
        "Innkeep does not use the setting `toolboxes` of helper."
    ]


KEYS = st.sampled_from(
    [
        "project",
        "config",
        "$ref",
        "name",
        "env",
        "environmentVariables",
        "metadata",
        "protocols",
        "container",
        "resources",
        "runtime",
        "codeConfiguration",
        "entryPoint",
        "startupCommand",
        "sessionConfiguration",
        "kind",
    ]
)
VALUES = st.recursive(st.none() | st.text(max_size=5), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_yaml_is_read_or_refused(tmp_path_factory, entry):
    content = yaml.safe_dump({"services": {"a": {"host": "azure.ai.agent", **entry}}})
    folder = write(tmp_path_factory.mktemp("agent"), {"azure.yaml": content, "main.py": ""})
    try:
        [manifest] = read_manifests(folder, {})
    except Invalid as refusal:
        assert refusal.message
    else:
        assert manifest.request["definition"]["kind"] == "hosted"


def test_the_example_in_the_docs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text()
    write(tmp_path, {"azure.yaml": page.split("```yaml")[1].split("```")[0]})
    [manifest] = read_manifests(tmp_path, {})
    assert manifest.request["definition"]["environment_variables"] == {"MODEL": "small"}
    assert manifest.request["metadata"] == {"egress_hosts": "api.example.com"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "agent.yaml": "metadata: {isolation: vm}",
            "azure.yaml": "services: {a: {host: azure.ai.agent, project: ., metadata: {calls: b}}}",
        },
        {"agent.yaml": "{name: a, metadata: {isolation: vm}, template: {kind: hosted, metadata: {calls: b}}}"},
    ],
)
def test_metadata_in_a_second_place_does_not_drop_the_firsts(tmp_path, files):
    for name, content in {"main.py": "", **files}.items():
        (tmp_path / name).write_text(content)
    [manifest] = read_manifests(tmp_path, {})
    assert manifest.request["metadata"] == {"isolation": "vm", "calls": "b"}
