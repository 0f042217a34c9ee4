"""Client code for an agent on a local server. It reads the key from the data folder, so no key is printed."""

import shlex
from pathlib import Path

from innkeep.agents.manifest import Manifest
from innkeep.client.connection import CA_FILE
from innkeep.settings import SERVER_FILE

_RESPONSES = """
# From a shell:  innkeep invoke {agent} Hello --user alice --data {shell_data}
# From Python, after `pip install azure-ai-projects`:
import json, os, time
from pathlib import Path
from azure.ai.projects import AIProjectClient
from azure.core.credentials import AccessToken

server = json.loads(Path({server_file!r}).read_text())
os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = {ca!r}

class Key:
    def get_token(self, *scopes, **options):
        return AccessToken(server["delegate_key"], int(time.time()) + 3600)

agent = AIProjectClient(server["endpoint"], Key(), allow_preview=True).get_openai_client(agent_name={agent!r})
print(agent.responses.create(input="Hello", extra_headers={{"x-ms-user-identity": "alice"}}).output_text)

"""
_INVOCATIONS = """
# From a shell:  innkeep invoke {agent} '{{"message": "Hello"}}' --user alice --data {shell_data}
# From Python, after `pip install requests`:
import json
from pathlib import Path
import requests

server = json.loads(Path({server_file!r}).read_text())
reply = requests.post(
    server["endpoint"] + "/agents/{agent}/endpoint/protocols/invocations?api-version=v1",
    headers={{"Authorization": "Bearer " + server["delegate_key"], "x-ms-user-identity": "alice"}},
    json={{"message": "Hello"}},
    verify={ca!r},
)
print(reply.text)

"""


def client_snippet(manifest: Manifest, data: Path) -> str:
    protocols = [declared["protocol"] for declared in manifest.request["definition"]["protocol_versions"]]
    return (_RESPONSES if "responses" in protocols else _INVOCATIONS).format(
        agent=manifest.name,
        shell_data=shlex.quote(str(data.absolute())),
        server_file=str(data.absolute() / SERVER_FILE),
        ca=str(data.absolute() / CA_FILE),
    )
