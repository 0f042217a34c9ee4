"""A template in a virtual machine. It forks no sandboxes: the whole machine is saved, and restored for each session."""

import os
import socket
from typing import Any

from . import template


def main(control: socket.socket) -> None:
    template.main(control, _sleep_through_snapshot)


def _sleep_through_snapshot(control: socket.socket, plan: Any) -> socket.socket:
    # The root is swapped meanwhile, and the kernel carries along only a working folder that is the root itself.
    folder = os.getcwd()
    os.chdir("/")
    control.send(b"parked")
    control.recv(16)
    os.chdir(folder)
    return control
