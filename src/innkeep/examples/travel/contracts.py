"""All that the three agents share: what each may be told, and who writes which value."""

from typing import Annotated

from pydantic import BaseModel, Field

from innkeep.kit import Value

Line = Annotated[str, Field(min_length=1, max_length=200)]
Cents = Annotated[int, Field(gt=0, le=10_000_000)]


class Brief(BaseModel, extra="forbid"):
    destination: str = Field(min_length=1, max_length=80)
    preferences: list[Line] = Field(max_length=10)


class Itinerary(BaseModel, extra="forbid"):
    destination: Line
    days: list[Line] = Field(min_length=1, max_length=14)
    offer_id: Line
    total_cents: Cents


class Purchase(BaseModel, extra="forbid"):
    offer_id: Line
    total_cents: Cents
    card_ending: str = Field(pattern=r"^[0-9]{4}$")


class Payment(Purchase):
    reference: Line


class Proposed(BaseModel, extra="forbid"):
    """A specialist's answer. The value itself waits in the workflow, where the server vouches for its author."""

    proposal_id: Line


ITINERARY = Value("itinerary", Itinerary, writer="travel")
PAYMENT = Value("payment", Payment, writer="travel")
