"""Starts the agent's command from nothing, in a sandbox that bubblewrap has already finished."""

# Once we have greeted the server, it may swap our files for an image's. What os and socket import late comes first.
import array  # noqa: F401
import os
import socket
import warnings  # noqa: F401

from . import init


def main(channel: socket.socket) -> None:
    order, (stdout, stderr, *inherited) = init.await_order(channel)
    init.fork_agent(channel, order, stdout, stderr)
    for fd in inherited:
        os.dup2(fd, init.INHERITED_FD)
        os.close(fd)
    os.chdir(order["workdir"])
    init.execute(order["command"], order["environment"])
