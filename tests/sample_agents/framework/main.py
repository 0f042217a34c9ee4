"""An Agent Framework agent that knows nothing of Innkeep."""

import os

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity import DefaultAzureCredential


def main():
    endpoint = os.environ["FOUNDRY_PROJECT_ENDPOINT"]
    client = FoundryChatClient(project_endpoint=endpoint, model="any", credential=DefaultAzureCredential())
    ResponsesHostServer(Agent(client=client, instructions="You help plan trips.")).run()


if __name__ == "__main__":
    main()
