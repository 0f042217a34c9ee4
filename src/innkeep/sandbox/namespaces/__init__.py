"""Sandboxes made of Linux namespaces, with bubblewrap. They share the host's kernel."""

from innkeep.sandbox.namespaces.backend import NamespaceBackend
from innkeep.sandbox.namespaces.host import enter_namespaces
from innkeep.sandbox.namespaces.jobs import NamespaceJobs

__all__ = ["NamespaceBackend", "NamespaceJobs", "enter_namespaces"]
