"""The plugin as a user's project meets it: the examples of its page, run by a pytest of their own."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from openai import OpenAI

import innkeep
from innkeep.testing.model import ScriptedModel, ToolCall

PAGES = [Path(__file__).parents[2] / page for page in ("docs/testing.md", "README.md")]


def test_the_examples_pass_in_a_project_of_their_own(tmp_path, innkeep_build_cache):
    examples = [found for page in PAGES for found in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples[0].splitlines()) <= 10
    for number, example in enumerate(examples):
        (tmp_path / f"test_{number}.py").write_text(example)
    (tmp_path / "pytest.ini").write_text(f"[pytest]\ninnkeep_build_cache = {innkeep_build_cache}\n")
    shutil.copytree(Path(innkeep.__file__).parent / "examples/notebook", tmp_path / "notebook")
    astray = {**os.environ, "INNKEEP_MODEL_URL": "not a URL, which a test server must not see"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=astray, capture_output=True, text=True
    )
    assert f"{len(examples)} passed" in run.stdout, run.stdout + run.stderr


def test_the_scripted_model_speaks_chat_completions_streamed_or_not():
    with ScriptedModel(lambda request: ["Hello.", ToolCall("wave")]) as model:
        ask = partial(OpenAI(base_url=model.url, api_key="any").chat.completions.create, model="any", messages=[])
        [chunk] = ask(stream=True)
        for message in (ask().choices[0].message, chunk.choices[0].delta):
            assert (message.content, message.tool_calls[0].function.name) == ("Hello.", "wave")
