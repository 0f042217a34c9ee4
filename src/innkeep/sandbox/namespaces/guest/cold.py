"""Starts the agent's command from nothing, in a sandbox that bubblewrap has already finished."""

import socket

from . import init


def main(channel: socket.socket) -> None:
    order, (stdout, stderr) = init.await_order(channel)
    init.fork_agent(channel, order, stdout, stderr)
    init.execute(order["command"], order["environment"])
