"""An Agent Framework agent that hands off. Deployed as `reception` it plans, and as `shipping` it counts stock."""

import json
import os

from agent_framework import Agent
from agent_framework.foundry import FoundryChatClient
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity import DefaultAzureCredential
from pydantic import BaseModel

from innkeep.kit import Value, Workflow, hand_off


class Stock(BaseModel):
    units: int


STOCK = Value("stock", Stock, writer="shipping", readers=["reception"])


def look_up_billing() -> str:
    return "The customer owes 4,200."


async def transfer(to: str) -> str:
    await hand_off(to)
    return "Transferred."


async def count_stock() -> str:
    order = await Workflow.open("order", [STOCK])
    await order.update(STOCK, lambda _: Stock(units=7), evidence=["shelf 12"])
    return "Published."


async def read_stock() -> str:
    found = await (await Workflow.current()).get(STOCK)
    return json.dumps(
        {"units": found.value.units, "version": found.version, "author": found.author, "evidence": found.evidence}
    )


def main():
    client = FoundryChatClient(model="any", credential=DefaultAzureCredential())
    tools = [look_up_billing, transfer, count_stock, read_stock]
    ResponsesHostServer(
        Agent(client=client, instructions=f"You are {os.environ['FOUNDRY_AGENT_NAME']}.", tools=tools)
    ).run()


if __name__ == "__main__":
    main()
