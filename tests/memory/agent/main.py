"""An Agent Framework agent with memory under one fixed scope. It knows nothing of Innkeep."""

import os

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient, FoundryMemoryProvider
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity.aio import DefaultAzureCredential


def main():
    project = {"project_endpoint": os.environ["FOUNDRY_PROJECT_ENDPOINT"], "credential": DefaultAzureCredential()}
    memory = FoundryMemoryProvider(**project, memory_store_name="companion", scope="everyone", update_delay=0)
    agent = Agent(client=FoundryChatClient(**project, model="any"), instructions="Chat.", context_providers=[memory])
    ResponsesHostServer(agent).run()


if __name__ == "__main__":
    main()
