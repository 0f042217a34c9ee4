from typing import Annotated

from cyclopts import Parameter

from innkeep.settings import Settings

ServerSettings = Annotated[Settings, Parameter(name="*", negative=())]


def serve(*, settings: ServerSettings = Settings()) -> None:  # noqa: B008
    """Run the server."""
    from innkeep.sandbox.namespaces import enter_namespaces

    # A process can enter namespaces only while it has one thread, and importing the server may start more.
    enter_namespaces()
    from innkeep.server.run import run

    run(settings)
