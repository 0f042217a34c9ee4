"""The plugin as a user's project meets it: the examples of its page, run by a pytest of their own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import innkeep

PAGE = Path(__file__).parents[2] / "docs/testing.md"


def test_the_examples_pass_in_a_project_of_their_own(tmp_path, innkeep_build_cache):
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(examples[0].splitlines()) <= 10
    (tmp_path / "test_agent.py").write_text("\n\n".join(examples))
    (tmp_path / "pytest.ini").write_text(f"[pytest]\ninnkeep_build_cache = {innkeep_build_cache}\n")
    shutil.copytree(Path(innkeep.__file__).parent / "examples/notebook", tmp_path / "notebook")
    astray = {**os.environ, "INNKEEP_MODEL_URL": "not a URL, which a test server must not see"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=astray, capture_output=True, text=True
    )
    assert f"{len(examples)} passed" in run.stdout, run.stdout + run.stderr
