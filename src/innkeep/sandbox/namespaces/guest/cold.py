"""Starts the agent's command from nothing, in a sandbox that bubblewrap has already finished."""

import os
import socket

from . import init


def main(channel: socket.socket) -> None:
    order, (stdout, stderr, *inherited) = init.await_order(channel)
    init.fork_agent(channel, order, stdout, stderr)
    for fd in inherited:
        os.dup2(fd, init.INHERITED_FD)
        os.close(fd)
    init.execute(order["command"], order["environment"])
