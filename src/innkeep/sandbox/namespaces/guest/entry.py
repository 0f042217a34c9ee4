"""Runs a Python command in an interpreter that is already going, as that interpreter would have."""

import builtins
import os
import re
import runpy
import sys
import types
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader

_INTERPRETER = re.compile(r"(/venv/bin/)?python(3(\.\d+)?)?")
_SIMPLE_FLAG = re.compile(r"-[uBOsq]+|-[WX].+")


class Entry:
    """Raises ValueError for any command but `python [flags] script.py ...` and `python [flags] -m module ...`."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)
        interpreter, *rest = command
        self.flags = []
        while rest and _SIMPLE_FLAG.fullmatch(rest[0]):
            self.flags.append(rest.pop(0))
        self._is_module = rest[:1] == ["-m"]
        self._target, *self._arguments = rest[self._is_module :]
        if not _INTERPRETER.fullmatch(interpreter) or not (self._is_module or self._target.endswith(".py")):
            raise ValueError("not a plain Python command")

    def set_scene(self) -> None:
        """Make `sys` look as it would at the command's first line."""
        folder = os.getcwd() if self._is_module else os.path.dirname(os.path.realpath(self._target))
        sys.path.insert(0, folder)
        sys.argv = ["-m" if self._is_module else self._target, *self._arguments]
        sys.orig_argv = self.command
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if not self._is_module:
            main.__file__ = os.path.abspath(self._target)
            main.__loader__ = SourceFileLoader("__main__", main.__file__)

    def run(self) -> None:
        if self._is_module:
            runpy._run_module_as_main(self._target)  # type: ignore[attr-defined]  # What -m itself calls.
        else:
            main = vars(sys.modules["__main__"])
            with open(main["__file__"], "rb") as source:
                code = compile(source.read(), main["__file__"], "exec", dont_inherit=True)
            exec(code, main)
