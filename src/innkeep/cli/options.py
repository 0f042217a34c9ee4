"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

AsJson = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]
DataFolder = Annotated[Path, Parameter(env_var="INNKEEP_DATA", help="The server's data folder.")]
DatabaseUrl = Annotated[
    str | None, Parameter(env_var="INNKEEP_DATABASE", help="The server's PostgreSQL URL, if it has one.")
]
Limit = Annotated[int, Parameter(validator=validators.Number(gte=1), help="Show this many at most, newest first.")]
User = Annotated[str | None, Parameter(help="Act for this end user.")]
