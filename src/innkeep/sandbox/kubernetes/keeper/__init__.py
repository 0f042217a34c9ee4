"""The first process of every pod. It calls its server, fences the agent in, and is the agent's only way in or out.

It runs in images that have no Python, from the kit that `kubernetes.kit` packs, so it uses only the standard library.
"""

KIT = "/opt/innkeep-keeper"
PYTHON = (f"{KIT}/lib/ld.so", "--library-path", f"{KIT}/lib", f"{KIT}/bin/python", "-I", "-S", "-B", "-X", "utf8")
VOLUME = "/run/innkeep/volume"
LIBRARY = "/run/innkeep/programs"
# Raised when a keeper and a server of different releases could misunderstand each other.
PROTOCOL = 1
TOKEN_BYTES = 64
