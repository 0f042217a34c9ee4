"""Reads the pages under docs/, and runs their examples.

A block marked `sh` or `python` is run. One marked `sh parse`, for a command that would not return, must only be
understood by the command line. Each line of a `text` block must be among what the page's examples print.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from innkeep.cli import app

ROOT = Path(__file__).parents[2]


def nodes(page, kind):
    tokens = MarkdownIt().enable("table").parse((ROOT / "docs" / page).read_text())
    return [node for node in SyntaxTreeNode(tokens).walk() if node.type == kind]


def blocks(page, marking):
    return [fence.content for fence in nodes(page, "fence") if fence.info == marking]


def rows(page, first_heading):
    """The cells of each row, in the tables whose first column has this heading."""
    tables = [
        [[cell.children[0].content for cell in row.children] for row in table.walk() if row.type == "tr"]
        for table in nodes(page, "table")
    ]
    return [row for head, *body in tables if head[0] == first_heading for row in body]


def run_examples(page, inn, folder, **variables):
    """Run the `sh` blocks as one script, then the `python` blocks as another. Returns what they printed.

    They run in `folder`, where `src` is the project's. `innkeep` reaches `inn`, whose endpoint is $ENDPOINT.
    """
    for line in "".join(blocks(page, "sh parse")).replace("\\\n", "").splitlines():
        app.parse_args(shlex.split(line, comments=True)[1:], exit_on_error=False)

    (folder / "src").symlink_to(ROOT / "src")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("INNKEEP_")} | inn.trust
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "INNKEEP_DATA": str(inn.data)}
    environment |= {"ENDPOINT": inn.url, **variables}
    printed = ""
    for marking, program in (("sh", ["bash", "-euo", "pipefail"]), ("python", [sys.executable])):
        if script := "\n".join(blocks(page, marking)):
            done = subprocess.run([*program, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            printed += done.stdout
    for line in "".join(blocks(page, "text")).splitlines():
        assert line in printed
    return printed
