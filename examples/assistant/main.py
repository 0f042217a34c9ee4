"""A Microsoft Agent Framework agent. Its model calls go through the server, which holds the upstream's key."""

import os
from pathlib import Path

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity import DefaultAzureCredential


def list_files() -> list[str]:
    """List the files that the user has uploaded."""
    return sorted(path.name for path in Path.home().iterdir() if path.is_file())


model = FoundryChatClient(
    project_endpoint=os.environ["FOUNDRY_PROJECT_ENDPOINT"],
    model=os.environ["AZURE_AI_MODEL_DEPLOYMENT_NAME"],
    credential=DefaultAzureCredential(),
)
assistant = Agent(client=model, instructions="Help the user with their files.", tools=[list_files])

if __name__ == "__main__":
    ResponsesHostServer(assistant).run()
