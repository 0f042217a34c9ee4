import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from innkeep.cli.demo import EXAMPLE
from tests.cli.conftest import INNKEEP, ROOT


class Dev:
    """`innkeep dev` in the agent's folder, so that the server's data lies inside what is watched."""

    def __init__(self, folder, shell, process):
        self.folder, self.shell, self.process = folder, shell, process

    def wait_for(self, text, times=1):
        while (progress := (self.folder.parent / "stderr").read_text()).count(text) < times:
            assert self.process.poll() is None, progress
            time.sleep(0.1)
        return progress

    @property
    def snippet(self):
        return (self.folder.parent / "stdout").read_text()

    def run_python_snippet(self):
        return subprocess.check_output([sys.executable, "-c", self.snippet], env=self.shell, text=True)

    def run_shell_snippet(self):
        arguments = shlex.split(self.snippet.split("From a shell:")[1].splitlines()[0])[1:]
        return subprocess.check_output([*INNKEEP, *arguments], env=self.shell, text=True)


@contextmanager
def developing(example, tmp_path, shell):
    folder = shutil.copytree(example, tmp_path / "Ann's agent")
    with (tmp_path / "stdout").open("w") as stdout, (tmp_path / "stderr").open("w") as stderr:
        process = subprocess.Popen([*INNKEEP, "dev", "--port=0"], cwd=folder, env=shell, stdout=stdout, stderr=stderr)
    try:
        dev = Dev(folder, shell, process)
        dev.wait_for("Watching")
        yield dev
    finally:
        process.terminate()
        process.wait()
    assert process.returncode == 0
    assert not (folder / ".innkeep/server.json").exists()


def test_dev_prints_a_snippet_that_works_and_survives_mistakes(tmp_path, shell):
    with developing(EXAMPLE, tmp_path, shell) as dev:
        assert dev.run_python_snippet() == dev.run_shell_snippet() == "Notes: Hello. Earlier messages: 0.\n"

        manifest, main = dev.folder / "azure.yaml", dev.folder / "main.py"
        manifest.write_text("services: [")
        dev.wait_for("not valid YAML")
        main.write_text(main.read_text().replace("Notes:", "Edited:"))
        shutil.copy(EXAMPLE / "azure.yaml", manifest)

        progress = dev.wait_for("Watching", times=2)
        assert progress.count("Uploading notebook: 3 files") == 2
        assert dev.run_shell_snippet().startswith("Edited: Hello")


def test_the_snippet_for_an_invocations_agent(tmp_path, shell):
    with developing(ROOT / "examples/counter", tmp_path, shell) as dev:
        assert dev.run_python_snippet().strip() == dev.run_shell_snippet() == '{"words":1,"in_session":1}'
