"""An Agent Framework workflow that pauses for approval. Each step writes a line to `ledger` in its home."""

from pathlib import Path

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler
from agent_framework_foundry_hosting import ResponsesHostServer, WorkflowTurn


def record(line):
    with (Path.home() / "ledger").open("a") as ledger:
        print(line, file=ledger)


class Check(Executor):
    @handler
    async def check(self, order: str, context: WorkflowContext[str]) -> None:
        record(f"checked {order}")
        await context.send_message(order)


class Refund(Executor):
    @handler
    async def ask(self, order: str, context: WorkflowContext) -> None:
        await context.request_info(order, str)

    @response_handler
    async def decide(self, order: str, verdict: str, context: WorkflowContext[None, str]) -> None:
        outcome = f"{'refunded' if verdict == 'approved' else 'declined'} {order}"
        record(outcome)
        await context.yield_output(outcome)


def build(request):
    check, refund = Check(id="check"), Refund(id="refund")
    return WorkflowBuilder(name="refunds", start_executor=check).add_edge(check, refund).build()


async def parse(request):
    if any(item.get("type") == "function_call_output" for item in await request.get_input_items()):
        return WorkflowTurn(responses=await request.get_workflow_responses())
    return WorkflowTurn(input=await request.get_input_text())


if __name__ == "__main__":
    ResponsesHostServer(workflow=build, parse_response=parse).run()
