from innkeep.cli.options import DataFolder
from innkeep.client import Client, Connection
from innkeep.settings import DEFAULT_DATA


def console(*, data: DataFolder = DEFAULT_DATA) -> None:
    """Print a link that signs in to the web console once, as an admin who may also act for users."""
    with Client(Connection.local(data)) as client:
        print(sign_in_link(client))


def sign_in_link(client: Client) -> str:
    return f"{client.connection.origin}{client.call('POST', '/console/links')['path']}"
