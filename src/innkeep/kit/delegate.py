"""Another agent as a typed function."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .errors import ContractError
from .responses import respond
from .transport import SANDBOX, WORKFLOW_HEADER
from .workflow import Workflow

if TYPE_CHECKING:
    from agent_framework import FunctionTool
    from pydantic import BaseModel

In = TypeVar("In", bound="BaseModel")
Out = TypeVar("Out", bound="BaseModel")
Checked = TypeVar("Checked", bound="BaseModel")


@dataclass(frozen=True)
class Delegate(Generic[In, Out]):
    """The agent gets the JSON of a `takes` as its whole input, and must answer with the JSON of a `returns`."""

    agent: str
    _: KW_ONLY
    takes: type[In]
    returns: type[Out]
    max_bytes: int = 8192
    """Of the input, and of the output."""
    timeout: float = 180
    """Seconds, including the start of the agent's session. Running out cancels its turn."""

    async def __call__(self, request: In, *, workflow: Workflow | None = None) -> Out:
        """The call carries `workflow`, or else the running turn's own."""
        body = {"input": self._encoded(request)}
        headers = {WORKFLOW_HEADER: workflow.id} if workflow else {}
        try:
            answer = await asyncio.wait_for(respond(SANDBOX, self.agent, body, headers), self.timeout)
        except asyncio.TimeoutError:  # noqa: UP041 (an agent may run Python 3.10)
            raise ContractError(f"{self.agent} did not answer within {self.timeout:g} seconds.") from None
        return self._checked(self.returns, answer.text, "output")

    def as_tool(
        self, description: str, *, name: str | None = None, supplying: Mapping[str, Callable[[], Any]] = {}
    ) -> "FunctionTool":
        """An Agent Framework tool. The fields in `supplying` are filled by your code, and the model cannot set them."""
        from agent_framework import FunctionTool
        from pydantic import ConfigDict, create_model

        fields = self.takes.model_fields
        if unknown := set(supplying) - set(fields):
            raise ValueError(f"{self.takes.__name__} has no field {min(unknown)}.")
        left: dict[str, Any] = {key: (field.annotation, field) for key, field in fields.items() if key not in supplying}
        asked = create_model(self.takes.__name__, __config__=ConfigDict(extra="forbid"), **left)

        async def call(**arguments: Any) -> str:
            for key, supply in supplying.items():
                arguments[key] = await supplied if inspect.isawaitable(supplied := supply()) else supplied
            return (await self(self.takes.model_validate(arguments, by_name=True))).model_dump_json()

        return FunctionTool(name=name or self.agent, description=description, func=call, input_model=asked)

    def _encoded(self, request: In) -> str:
        """By the serializer of `takes` and checked again: a subclass's fields, or a value set later, do not slip by."""
        if not isinstance(request, self.takes):
            raise ContractError(f"{self.agent} takes a {self.takes.__name__}, not a {type(request).__name__}.")
        serializer = self.takes.__pydantic_serializer__
        options: dict[str, Any] = {"include": set(self.takes.model_fields), "by_alias": True, "round_trip": True}
        text = serializer.to_json(request, warnings=False, **options).decode()
        self._checked(self.takes, text, "input")
        return text

    def _checked(self, model: type[Checked], text: str, what: str) -> Checked:
        from pydantic import ValidationError

        if (size := len(text.encode())) > self.max_bytes:
            raise ContractError(f"The {what} of {self.agent} has {size} bytes, and max_bytes is {self.max_bytes}.")
        try:
            return model.model_validate_json(text)
        except ValidationError as error:
            # Without the text itself, which would otherwise cross inside the error.
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))[:80]} {e['msg']}".strip() for e in error.errors()[:5])
            raise ContractError(f"The {what} of {self.agent} is not a {model.__name__}: {problems}.") from None
