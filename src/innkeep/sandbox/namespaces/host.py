"""What the server's own process needs in order to make sandboxes, and why it may not have it."""

import os
import shutil
import sys

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces.guest import kernel

# Under root, sandboxes run as this user and group: a number that neither distributions nor systemd hand out.
SANDBOX_UID = 60888

NAMESPACES_CURE = (
    "Allow unprivileged user namespaces: set the sysctl user.max_user_namespaces above 0 and, on Ubuntu, "
    "kernel.apparmor_restrict_unprivileged_userns to 0. In Docker, run as an ordinary user with "
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined."
)

_problem: str | None = "This process did not call enter_namespaces(). Call it before starting any thread."


def enter_namespaces() -> None:
    """Give an ordinary user's server a user and a mount namespace of its own, where it may arrange mounts.

    The kernel allows this only before the first thread starts. A failure is reported when a sandbox is wanted.
    """
    global _problem
    if sys.platform != "linux" or os.geteuid() == 0 or _problem is None:
        return
    try:
        # A host may grant the namespace and then refuse its user map, after which no file can be made. There is no
        # way back, so a child goes first.
        if (child := os.fork()) == 0:
            status = 1
            try:
                _enter()
                status = 0
            except OSError as error:
                status = error.errno or 1
            finally:
                os._exit(status)
        if number := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(number, os.strerror(number))
        _enter()
        _problem = None
    except OSError as error:
        _problem = f"This host refused a user namespace ({error.strerror}). {NAMESPACES_CURE}"


def _enter() -> None:
    kernel.become(os.geteuid(), os.getegid(), namespaces=kernel.NEW_MOUNTS)
    kernel.keep_mounts_to_ourselves()


def sandbox_owner() -> int | None:
    """The uid and gid that sandboxes have on the host, when they are not the server's."""
    return SANDBOX_UID if os.geteuid() == 0 else None


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise SandboxError("Sandboxes need Linux. Run the server in a Linux container or virtual machine.")
    if os.geteuid() != 0 and _problem:
        raise SandboxError(_problem)
    if path := shutil.which("bwrap"):
        return path
    raise SandboxError("bubblewrap is not installed. Install it: apt-get install bubblewrap.")
