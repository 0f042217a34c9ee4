"""The `innkeep` command. A command's module is imported only when it runs, so that help is instant."""

import sys

from cyclopts import App, config

from innkeep.errors import Refusal

app = App(
    name="innkeep",
    help="A self-hosted server for AI agents that serve many users.",
    config=config.Env("INNKEEP_", command=False),
)

COMMANDS = {
    "serve": ("serve:serve", "Run the server."),
    "keys": ("keys:app", "Create, list and revoke API keys."),
}
for name, (target, summary) in COMMANDS.items():
    app.command(f"innkeep.cli.{target}", name=name, help=summary)


def main() -> None:
    try:
        app()
    except (Refusal, OSError) as error:
        sys.exit(f"innkeep: {error}")
