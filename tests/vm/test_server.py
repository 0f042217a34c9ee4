"""Machines on a real server."""

import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from innkeep.client import ClientError
from tests.images.registry import layer
from tests.images.test_running import AZURE_YAML, PROCESS, Session
from tests.support import SAMPLE_AGENTS, files_holding

INNKEEP = Path(sys.executable).with_name("innkeep")


@pytest.fixture(scope="module")
def inn(new_inn, registry, vm_data):
    with new_inn(f"--registry-auth-file={registry.auth_file}", "--start-timeout=300") as inn:
        shutil.copytree(vm_data / "vm", inn.data / "vm", symlinks=True)
        yield inn


def test_an_sdk_agent_keeps_its_home_across_machines_and_erasure_leaves_nothing(inn, ana):
    agent, marker = inn.deploy(SAMPLE_AGENTS / "probe", metadata={"isolation": "vm"}), uuid.uuid4().hex
    assert inn.admin.http.get(f"/agents/{agent}").json()["versions"]["latest"]["session_start"]["kind"] == "fork"
    source = f"open('/files/note', 'w').write('{marker}'); result = open('/proc/cmdline').read()"
    first = ana.say(agent, source)
    assert "reboot=t" in first.output_text
    inn.make_idle(agent, first.agent_session_id)
    again = ana.say(agent, "result = open('/home/session/note').read()", session=first.agent_session_id)
    assert marker in again.output_text
    assert ana.http.post("/users:erase").status_code == 200
    assert not files_holding(inn, marker)


def test_an_image_runs_in_a_machine(inn, ana, registry, agent, tmp_path):
    registry.push("in-vm:1", [agent, layer({"srv/work/note": "from the image"})], **PROCESS)
    (tmp_path / "azure.yaml").write_text(AZURE_YAML.format(image=f"{registry.host}/in-vm:1"))
    session = Session(ana, inn.deploy(tmp_path, metadata={"isolation": "vm"}))
    assert "reboot=t" in session("read /proc/cmdline")
    assert session("arguments").splitlines() == ["agent", "--first", "two words"]
    assert session("read note") == "from the image"
    assert session.environment().items() >= {"OWN": "image", "BOTH": "version"}.items()
    assert "usr" not in session("list /").split()
    assert (session("write note x"), session("write /files/mine x")) == ("failed: Read-only file system", "")


@pytest.mark.parametrize("metadata", [{"isolation": "VM"}, {"isolation": "microvm"}, {"Isolation": "vm"}])
def test_a_misspelt_isolation_is_refused(inn, metadata):
    with pytest.raises(ClientError, match='isolation is "vm"'):
        inn.deploy(SAMPLE_AGENTS / "probe", "misspelt", metadata=metadata)


def test_doctor_says_whether_machines_are_emulated(inn):
    findings = inn.admin.http.get("/server/diagnosis").json()["data"]
    [detail] = [finding["detail"] for finding in findings if finding["topic"] == "virtual machines"]
    assert "under KVM." in detail or "under software emulation" in detail


@pytest.mark.parametrize("name", ["vmlinuz", "kernel.deb"])
def test_prepare_refuses_what_is_not_a_kernel(tmp_path, name):
    (tmp_path / name).write_text("not a kernel")
    command = [INNKEEP, "vm", "prepare", "--data", tmp_path / "data", "--kernel", tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "is not a" in done.stderr) == (1, True)
    assert list((tmp_path / "data/vm").iterdir()) == []
