"""The whole server, with stock clients and the stock SDK, under the service account that deploy/base ships."""

from tests.kubernetes import images
from tests.kubernetes.support import INVOCATIONS, wait_until_active
from tests.support import SAMPLE_AGENTS, said, until

ANSWER = rb"""#!/bin/sh
while read -r line && [ ${#line} -gt 1 ]; do :; done
printf 'HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\n%s' "$FOUNDRY_AGENT_NAME"
"""


def test_a_session_from_its_first_turn_to_erasure(sdk_in_the_cache, cluster, start_inn):
    inn = start_inn(*cluster.flags(), environment={"INNKEEP_DATABASE": ""})
    agent, ana = inn.deploy(SAMPLE_AGENTS / "probe"), inn.user("ana")
    first = ana.say(
        agent, "(home / 'note').write_text('kept'); print('in the log'); result = __import__('os').getuid()"
    )
    session, files = said(first)["session"], ana.project.agents
    assert said(ana.say(agent, "pass", session=session, previous_response_id=first.id))["history"]
    until(lambda: "in the log" in inn.session_log(agent, session))
    [pod] = (pod for pod in cluster.get("pods") if pod["spec"]["securityContext"]["runAsUser"] == said(first)["result"])
    name = f"--field-selector=metadata.name={pod['metadata']['name']}"

    inn.make_idle(agent, session)
    assert (len(cluster.get("pods", name)), len(cluster.get("pvc", name))) == (0, 1)
    assert b"".join(files.download_session_file(agent, session, path="note")) == b"kept"
    files.upload_session_file(agent, session, b"while idle", path="more")
    assert said(ana.say(agent, "result = (home / 'more').read_text()", session=session))["result"] == "while idle"

    ana.http.post("/users:erase").raise_for_status()
    assert cluster.get("pods", name) == cluster.get("pvc", name) == []


def test_an_image_version_takes_turns(cluster, start_inn):
    files = images.busybox(cluster.tools) | {"answer": ANSWER}
    image = cluster.push("turns:1", files, Cmd=["nc", "-ll", "-p", "8088", "-e", "/answer"])
    admin = start_inn(*cluster.flags()).admin.http
    definition = {"kind": "hosted", "protocol_versions": INVOCATIONS, "container_configuration": {"image": image}}
    admin.post("/agents/boxed/versions", json={"definition": definition}).raise_for_status()
    wait_until_active(admin, "boxed")
    assert admin.post("/agents/boxed/endpoint/protocols/invocations").text == "boxed"
    assert admin.post("/agents/boxed/versions", json={"definition": definition}).json()["version"] == "1"
    digest = admin.get("/agents/boxed/versions/1").json()["image_digest"]
    cluster.push("turns:1", files, Cmd=["true"])
    assert admin.post("/agents/boxed/endpoint/protocols/invocations").text == "boxed"
    pods = cluster.get("pods", "--selector=app.kubernetes.io/component=session")
    assert [pod["spec"]["containers"][0]["image"].endswith(f"@{digest}") for pod in pods].count(True) == 2
    assert admin.post("/agents/boxed/versions", json={"definition": definition}).json()["version"] == "2"
