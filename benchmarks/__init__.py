"""Measurements that anyone can repeat. `python -m benchmarks` prints the table in docs/benchmarks.md."""
