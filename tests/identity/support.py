import subprocess
import sys


def bearer(inn, credential, user=None):
    """Stock clients that present any key or token."""
    return inn.bearer(credential, user)


def command(inn, *arguments):
    """Run a command of `innkeep` on a server's data."""
    line = [sys.executable, "-m", "innkeep", *arguments, f"--data={inn.data}"]
    return subprocess.run(line, capture_output=True, text=True, check=False)
