"""A program's saved machine: booted, with its dependencies imported, and never yet given a session."""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from innkeep.sandbox.namespaces.bubblewrap import hand_over
from innkeep.sandbox.vm.machine import Machine, lent_files, own_code

# Servers that share a program may differ, and an upgrade may be undone.
_KEPT = 2


def folder_for(machine: Machine, mapped: Iterable[str]) -> Path:
    """Named after all that the saved machine depends on, so that a stale one is never found."""
    program, (view, plan) = machine.program, machine.layout()
    files = [machine.qemu, *lent_files(view), *map(Path, mapped)]
    facts = [
        *(plan, machine.boot.digest, platform.node(), repr(own_code()), sorted(view.items)),
        *(list(program.command), dict(program.environment)),
        [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()],
    ]
    return program.folder / "snapshots" / hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def reads(folder: Path) -> Any:
    """The variables that its imports read, or None if it has not been made."""
    try:
        return json.loads((folder / "reads.json").read_bytes())
    except FileNotFoundError:
        return None


def keep(draft: Path, folder: Path, variables: Any) -> None:
    with (draft / "state").open("rb") as state:
        os.fsync(state)
    hand_over(draft)
    (draft / "reads.json").write_text(json.dumps(variables))
    if not folder.exists():
        draft.rename(folder)
    for older in sorted(folder.parent.glob("[0-9a-f]*"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
        shutil.rmtree(older, ignore_errors=True)
