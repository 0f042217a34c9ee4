"""What a deployer declares about a prompt agent."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from innkeep.errors import Invalid
from innkeep.settings import DAY
from innkeep.wire import Id, Json

MEMORY_TOOL_TYPES = ("memory_search_preview", "memory_search")
REMEMBER, FORGET = "memory_remember", "memory_forget"


class FunctionTool(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: Literal["function"]
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class SearchOptions(BaseModel):
    max_memories: int | None = Field(default=None, ge=1, le=1000)


class MemoryTool(BaseModel):
    type: Literal["memory_search_preview", "memory_search"]
    memory_store_name: Id
    scope: Id
    search_options: SearchOptions | None = None
    update_delay: int | None = Field(default=None, ge=0, le=7 * DAY)


class StructuredInput(BaseModel):
    model_config = ConfigDict(extra="allow")

    default_value: Any = None
    required: bool | None = None


class PromptDefinition(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["prompt"]
    model: Id
    instructions: str | None = None
    tools: list[Annotated[FunctionTool | MemoryTool, Field(discriminator="type")]] = Field(default=[], max_length=128)
    structured_inputs: dict[str, StructuredInput] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    reasoning: Json | None = None
    text: Json | None = None
    tool_choice: str | Json | None = None

    @property
    def functions(self) -> list[Json]:
        return [tool.model_dump() for tool in self.tools if isinstance(tool, FunctionTool)]

    @property
    def memory_tools(self) -> list[MemoryTool]:
        return [tool for tool in self.tools if isinstance(tool, MemoryTool)]

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_not_served(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() - cls.model_fields.keys():
            if given[name]:
                raise Invalid(f"`{name}` is not served for prompt agents. Leave it out.", param=name)
        tools = given.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and tool.get("type") not in ("function", *MEMORY_TOOL_TYPES):
                raise Invalid(
                    f"The tool type {tool.get('type')!r} is not served here. Use function or memory_search_preview.",
                    param="tools",
                )
            if isinstance(tool, dict) and tool.get("name") in (REMEMBER, FORGET):
                raise Invalid(f"The tool name {tool['name']} is the memory tool's. Choose another.", param="tools")
        return given
