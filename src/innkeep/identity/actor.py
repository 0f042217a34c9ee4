"""An authenticated request's standing: the questions that ownership rules ask of it."""

from dataclasses import dataclass, field

from innkeep.errors import Forbidden, Invalid
from innkeep.grounds import Grounds
from innkeep.identity.callers import Caller, Role
from innkeep.identity.subjects import USER_HEADER, Subject


@dataclass(frozen=True)
class Actor:
    caller: Caller
    subject: Subject
    grounds: list[Grounds] = field(default_factory=list, compare=False, repr=False)
    """What this request has been allowed, for the audit trail."""

    def reached(self, owner_id: str | None, resource: str | None = None, agent: str | None = None) -> None:
        """An access rule says whose data it has let this request at. `resource` is an id that the server issued."""
        self.grounds.append(Grounds(owner_id=owner_id, resource=resource, agent=agent))

    @property
    def oversees(self) -> bool:
        """An admin sees everything, except while acting for an end user, who must not inherit that."""
        return self.subject.user is None and self.caller.may(Role.ADMIN)

    @property
    def is_service(self) -> bool:
        """A delegating caller that names no user. It prepares and clears away things for its users."""
        return self.subject.user is None and self.caller.may(Role.DELEGATE)

    def require_admin(self) -> None:
        if not self.caller.may(Role.ADMIN):
            raise Forbidden(
                "This needs the admin role. `innkeep keys create NAME --role admin` makes a key with it."
            ).because(Grounds("the caller lacks the admin role"))
        if not self.oversees:
            raise Forbidden(
                f"This is an admin's call, and cannot be made for an end user. Leave out {USER_HEADER}."
            ).because(Grounds("an admin's call was made for an end user"))

    def require_user(self) -> None:
        """Refuse to fall back to the service's own identity, which would pool all of its users."""
        if self.subject.user is None and not self.caller.may(Role.INVOKE):
            raise Invalid(
                f"This caller acts only for end users: send {USER_HEADER}. To act as itself it needs the invoke role.",
                code="user_identity_required",
                param=USER_HEADER,
            )
