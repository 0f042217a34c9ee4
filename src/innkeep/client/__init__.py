"""The client side: what the command line and test tools need to start a server and talk to one."""

from innkeep.client.api import Client
from innkeep.client.connection import ClientError, Connection
from innkeep.client.server import LocalServer

__all__ = ["Client", "ClientError", "Connection", "LocalServer"]
