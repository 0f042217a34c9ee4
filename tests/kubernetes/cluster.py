"""A real one-node cluster with deploy/base applied. It has namespaces and cgroups of its own, and no route out."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from innkeep.sandbox.namespaces.guest import kernel
from innkeep.settings import Settings
from tests.kubernetes import images

SWITCH = "INNKEEP_TEST_KUBERNETES"
ROOT = Path(__file__).parents[2]
ADDRESS = "10.88.0.1"
IMAGE = "innkeep.test/innkeep:1"
SPARE_VOLUMES = 60
_UNSHARE = "unshare --mount --propagation private --net --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"


class Cluster:
    def __init__(self):
        assert SWITCH in os.environ, "Run this under .ci/kubernetes."
        self.tools = Path(os.environ[SWITCH])
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            # Kubernetes deletes a released host path only if it is under /tmp.
            self.folder = Path(tempfile.mkdtemp(prefix="innkeep-cluster-", dir="/tmp"))
            cleanup.callback(shutil.rmtree, self.folder)
            self._start(cleanup)
            with self.inside():
                self._furnish()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @contextmanager
    def inside(self):
        """Put this thread, and the threads and processes that it starts, on the cluster's network."""
        with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{self._node.pid}/ns/net").open() as theirs:
            kernel.join_namespace(theirs.fileno(), kernel.NEW_NETWORK)
            try:
                yield self
            finally:
                kernel.join_namespace(ours.fileno(), kernel.NEW_NETWORK)

    def backend(self, installation=None, **changes):
        """That of a server outside any pod, with the credentials of the shipped service account."""
        from innkeep.sandbox.kubernetes.backend import KubernetesBackend  # Its client is slow to import.

        reach = {"kubernetes_config": self.folder / "server.yaml", "kubernetes_port": 0}
        settings = Settings(**{"sandbox": "kubernetes", "kubernetes_image": IMAGE, **reach, **changes})
        return KubernetesBackend(settings, installation or uuid.uuid4().hex)

    def flags(self):
        config = self.folder / "server.yaml"
        return (
            "--sandbox=kubernetes",
            f"--kubernetes-image={IMAGE}",
            f"--kubernetes-config={config}",
            "--kubernetes-port=0",
        )

    def kubectl(self, *arguments, given=None, check=True):
        command = [self.tools / "bin/kubectl", "--kubeconfig", self.folder / "admin.yaml"]
        command += ["--cache-dir", self.folder / "tmp", *arguments]
        done = subprocess.run(command, input=given, text=True, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def get(self, kind, *options):
        return json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]

    def create(self, *objects):
        self.kubectl("create", "--validate=false", "--filename=-", given=yaml.safe_dump_all(objects))

    def load(self, name, files, **settings):
        """Put an image on the node."""
        self.ctr("images", "import", images.write_image(self.folder / uuid.uuid4().hex, name, files, **settings))

    def ctr(self, *arguments):
        ctr = [self.tools / "debian/usr/bin/ctr", "--address", self.folder / "containerd.sock", "--namespace", "k8s.io"]
        subprocess.run([*ctr, *arguments], check=True, stdout=subprocess.DEVNULL)

    def push(self, name, files, **settings):
        """Put an image in the registry, and return its name."""
        archive = images.write_image(
            self.folder / uuid.uuid4().hex, name := f"localhost:5000/{name}", files, **settings
        )
        command = ["skopeo", "copy", "--quiet", "--dest-tls-verify=false", f"docker-archive:{archive}"]
        subprocess.run([*command, f"docker://{name}"], check=True)
        return name

    def replenish(self):
        """Stand in for a provisioner, by keeping empty volumes ready."""
        spare = self.kubectl("get", "persistentvolumes", "--output=jsonpath={..phase}").count("Available")
        if spare < SPARE_VOLUMES / 2:
            folders = [self.folder / "volumes" / uuid.uuid4().hex for _ in range(SPARE_VOLUMES - spare)]
            for folder in folders:
                folder.mkdir(parents=True)
                folder.chmod(0o777)
            self.create(
                *(host_volume(folder.name, folder, persistentVolumeReclaimPolicy="Delete") for folder in folders)
            )

    def _start(self, cleanup):
        groups = []
        for parent in _own_cgroups():
            (group := parent / self.folder.name).mkdir()
            cleanup.callback(_remove_cgroup, group)
            groups.append(group)
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / name).exists():
                    (group / name).write_text((parent / name).read_text())
        joins = [f"echo $$ > {group}/cgroup.procs" for group in groups]
        script = " && ".join([*joins, f'exec setpriv --pdeathsig KILL {_UNSHARE} "$@"'])
        command = ["sh", "-c", script, "sh", Path(__file__).with_name("node.sh"), self.folder, self.tools]
        self._node = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env={"PATH": os.defpath}))
        cleanup.callback(self._node.send_signal, signal.SIGKILL)
        self.runtime_files = images.busybox(self.tools) | images.python_and_keeper(self.folder)
        assert self._node.stdout.readline() == b"started\n"

    def _furnish(self):
        self.load("innkeep.test/pause:1", images.busybox(self.tools), Cmd=["/bin/sleep", "inf"])
        self.load(IMAGE, self.runtime_files)
        self.replenish()
        shipped = yaml.safe_load_all(self.kubectl("kustomize", ROOT / "deploy/base"))
        self.create(*(one for one in shipped if one["kind"] != "Deployment"))
        config = yaml.safe_load((self.folder / "admin.yaml").read_text())
        token = self.kubectl("create", "token", "innkeep", "--namespace=innkeep", "--duration=24h")
        config["users"][0]["user"] = {"token": token.strip()}
        (self.folder / "server.yaml").write_text(yaml.safe_dump(config))
        self.kubectl("wait", "--for=create", "node/node", "--timeout=120s")
        self.kubectl("wait", "--for=condition=Ready", "node/node", "--timeout=120s")


def host_volume(name, folder, **more):
    spec = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce", "ReadWriteMany"], **more}
    spec["hostPath"] = {"path": str(folder)}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def _own_cgroups():
    assert not Path("/sys/fs/cgroup/cgroup.controllers").exists(), "The test cluster needs cgroup v1."
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified", path.lstrip("/"))
        if (folder / "cgroup.procs").exists():
            yield folder


def _remove_cgroup(group):
    deadline = time.monotonic() + 300
    while group.exists():
        assert time.monotonic() < deadline, f"{group} is still in use"
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
        time.sleep(0.05)
