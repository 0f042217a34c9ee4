"""python -m benchmarks [NAME...]"""

import importlib
import sys

from benchmarks.harness import print_table

TABLE = ["start", "turn", "scale", "growth", "between", "cluster", "erasure", "vm", "interfaces"]

names = sys.argv[1:] or TABLE
print_table(row for name in names for row in importlib.import_module(f"benchmarks.{name}").measure())
