"""The `innkeep` command. A command's module is imported only when it runs, so that help is instant."""

import os
import sys
from typing import Any

from cyclopts import App, config

from innkeep.errors import Invalid, Refusal


class _App(App):
    def parse_args(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().parse_args(*arguments, **options)
        except ValueError as error:  # from a class of options, such as Settings, that checks itself
            raise Invalid(str(error)) from None


app = _App(name="innkeep", help="A self-hosted server for AI agents that serve many users.")

COMMANDS = {
    "demo": ("demo:demo", "Show two users of one agent being kept apart."),
    "demo-travel": ("demo_travel:demo_travel", "Show three agents sharing only what they must."),
    "dev": ("dev:dev", "Serve an agent's folder, and deploy it on every change."),
    "serve": ("serve:serve", "Run the server."),
    "console": ("console:console", "Print a link that signs in to the web console."),
    "keys": ("keys:app", "Create, list and revoke API keys."),
    "principals": ("principals:app", "Map OIDC principals to callers."),
    "database": ("database:app", "Move an installation to PostgreSQL."),
    "deploy": ("deploy:deploy", "Deploy the agents in a folder."),
    "invoke": ("invoke:invoke", "Send an agent a message."),
    "agents": ("agents:app", "List and manage agents and their versions."),
    "sessions": ("sessions:app", "List, stop and delete an agent's sessions."),
    "files": ("files:app", "List, read, write and delete a session's files."),
    "logs": ("sessions:logs", "Print a session's log."),
    "users": ("privacy:users", "List users, or show what is held about one."),
    "export": ("privacy:export", "Save everything held about a user as a zip."),
    "erase": ("privacy:erase", "Erase everything held about a user."),
    "audit": ("privacy:audit", "Search the audit trail."),
    "verify": ("verify:verify", "Check that a deployment keeps its users apart."),
    "doctor": ("doctor:doctor", "Say what this host can do, and how each version starts."),
    "vm": ("vm:app", "Set up virtual machines for sessions."),
    "backup": ("backup:backup", "Copy an installation, even while it serves."),
    "restore": ("backup:restore", "Make a data folder from a backup."),
    "memory": ("memory:app", "See, correct, forget and move long-term memories."),
}
# Only here is every flag also a variable: a stray INNKEEP_FORCE or INNKEEP_USER must not steer other commands.
TAKE_SERVER_SETTINGS = {"serve"}

for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
    extra: dict[str, Any] = {"config": config.Env("INNKEEP_", command=False)} if name in TAKE_SERVER_SETTINGS else {}
    app.command(f"innkeep.cli.{target}", name=name, help=summary, sort_key=position, **extra)


def main() -> None:
    try:
        app(sys.argv[1:])
    except BrokenPipeError:  # as in `innkeep logs | head`; the interpreter flushes stdout once more on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (Refusal, OSError) as error:
        from innkeep.cli.output import complain

        complain(str(error))
        sys.exit(1)
