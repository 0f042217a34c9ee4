"""Put on a server's PYTHONPATH, this has it count what it holds on each SIGUSR1.

Resident memory moves by megabytes as the allocator pleases. These counts show one object leaked for each session.
"""

import ctypes
import gc
import json
import os
import signal
import sys
import weakref
from collections import Counter, deque
from pathlib import Path

_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
_in_cycles = Counter()


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO.split())


def _heap_bytes():
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = _Mallinfo
    heap = libc.mallinfo2()
    return heap.uordblks + heap.hblkhd


def _objects():
    """By class. SQLite keeps up to 200 dead weak references for each connection, so those say nothing."""
    classes = Counter(map(type, gc.get_objects()))
    counts = Counter()
    for kind in classes.keys() - {weakref.ref}:
        counts[kind.__qualname__] += classes[kind]
    return counts


def _lengths():
    """Of containers, since the collector does not see the strings and numbers in them."""
    lengths = {}
    for found in gc.get_referents(*gc.get_objects()):
        is_long = issubclass(type(found), (dict, list, set, deque)) and len(found) > 4
        if is_long and (first := type(next(iter(found), None))) is not weakref.ref:
            lengths[f"{type(found).__name__} of {first.__name__} at {id(found):x}"] = len(found)
    return lengths


def _count(*_):
    # Or each count would have to wait half a minute for the last turns to be forgotten.
    sys.modules["innkeep.sessions.live"].CALL_ID_GRACE_SECONDS = 1
    gc.unfreeze()
    uncollected = _objects()
    gc.collect()
    heap_bytes, objects = _heap_bytes(), _objects()
    _in_cycles.update(uncollected - objects)
    census = {"heap_bytes": heap_bytes, "counts": {**objects, **_lengths()}, "found_in_cycles": _in_cycles}
    file = Path(os.environ["CENSUS_FILE"])
    file.with_suffix(".draft").write_text(json.dumps(census))
    file.with_suffix(".draft").replace(file)


if "serve" in sys.orig_argv:
    signal.signal(signal.SIGUSR1, _count)
