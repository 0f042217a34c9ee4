from typing import Annotated

from cyclopts import App, Parameter

from innkeep.agents.artifacts import Artifacts
from innkeep.cli.options import DataFolder
from innkeep.cluster.deployer import publish_all
from innkeep.db import move as moving
from innkeep.db.location import folder_lock
from innkeep.settings import DEFAULT_DATA

app = App(name="database", help="Move an installation to PostgreSQL.")


@app.command
def move(*, database: Annotated[str, Parameter(env_var="INNKEEP_DATABASE")], data: DataFolder = DEFAULT_DATA) -> None:
    """Move everything in the embedded database to PostgreSQL. Stop the server first.

    Parameters
    ----------
    database
        The URL of an empty PostgreSQL database.
    """
    with folder_lock(data):
        counts = moving.move(data, database, lambda db: publish_all(db, Artifacts(data)))
    print(f"Moved {sum(counts.values())} rows. Start the server with the same --data and this --database.")
    print(f"Erasure no longer reaches the old database, so delete {data / moving.KEPT_AS} once you are satisfied.")
