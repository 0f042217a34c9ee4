"""Gives each forked session random streams of its own."""

import ctypes
import gc
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Generators:
    """Those that dependencies made while they were imported. `random`'s own reseeds itself at each fork."""

    def __init__(self) -> None:
        self._unseeded: dict[int, random.Random] = {}
        self._numpy: list[Any] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        generator_type: Any = random.Random
        seed = generator_type.seed

        def noting(generator: random.Random, a: Any = None, version: int = 2) -> None:
            # One with a chosen seed is meant to repeat.
            self._unseeded.pop(id(generator), None)
            if a is None:
                self._unseeded[id(generator)] = generator
            seed(generator, a, version)

        generator_type.seed = noting
        try:
            yield
        finally:
            generator_type.seed = seed
        if numpy_random := sys.modules.get("numpy.random"):
            # numpy draws 128 bits when it is given no seed; a chosen seed is far smaller.
            self._numpy = [
                found
                for found in gc.get_objects()
                if issubclass(type(found), numpy_random.BitGenerator)
                and isinstance(entropy := getattr(found._seed_seq, "entropy", None), int)
                and entropy >> 64
            ]

    def reseed(self) -> None:
        for generator in self._unseeded.values():
            generator.seed()
        for bits in self._numpy:
            bits.state = type(bits)().state
        # PyTorch draws 64 bits as it is imported; here too a chosen seed is far smaller.
        pytorch = getattr(sys.modules.get("torch"), "default_generator", None)
        if pytorch and pytorch.initial_seed() >> 32:
            pytorch.seed()
        if processes := sys.modules.get("multiprocessing.process"):
            processes.current_process().authkey = os.urandom(32)
        ctypes.CDLL(None).srand(int.from_bytes(os.urandom(3), "big"))
        # OpenSSL and others notice a fork by the process id: the template's is 1, and an agent's never is.
