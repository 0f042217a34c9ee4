"""What the server reads of a request for a response. The rest of the body is the agent's business."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictBool, field_validator, model_validator

from innkeep.agents.registry import LATEST
from innkeep.wire import Id, Json, Metadata


class AgentReference(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Id
    version: Id | None = None


class ResponseRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    input: str | list[Json] | None = None
    agent_reference: AgentReference | None = None
    agent_session_id: Id | None = None
    conversation: Id | None = None
    previous_response_id: Id | None = None
    stream: StrictBool | None = None
    background: StrictBool | None = None
    store: StrictBool | None = None
    metadata: Metadata | None = None

    @property
    def pinned_version(self) -> str | None:
        version = self.agent_reference.version if self.agent_reference else None
        return None if version == LATEST else version

    def to_wire(self) -> Json:
        return self.model_dump(exclude_unset=True)

    @field_validator("conversation", mode="before")
    @classmethod
    def _by_id(cls, conversation: Any) -> Any:
        return conversation.get("id", "") if isinstance(conversation, dict) else conversation

    @model_validator(mode="after")
    def _background_is_stored(self) -> Self:
        if self.background and self.store is False:
            raise ValueError("a background response must be stored, so leave out `store: false`")
        return self
