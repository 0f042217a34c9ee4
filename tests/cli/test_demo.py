import re
import subprocess

from tests.cli.conftest import INNKEEP


def test_the_demo_shows_two_users_kept_apart_and_leaves_nothing(shell, tmp_path):
    environment = shell | {"TMPDIR": str(tmp_path), "INNKEEP_DATA": "real-data", "INNKEEP_HOST": "not for the demo"}
    done = subprocess.run([*INNKEEP, "demo"], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = re.sub(" +", " ", done.stdout)
    for what in ("notes.txt", "history"):
        assert f"alice's {what} My door code is 4711 | Dentist on Friday\n" in shown
        assert f"bob's {what} Buy oat milk\n" in shown
    assert shown.count("refused, 403 session_not_accessible") == shown.count("refused, 404") == 4
    assert list(tmp_path.iterdir()) == []
