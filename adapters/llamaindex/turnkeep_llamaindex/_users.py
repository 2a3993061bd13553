"""The user that an adapter is bound to, and how that survives being serialised.

An agent turns its memory into JSON and back between two runs on one `Context`. So a store is
written as a ticket, which names a `Keep` of this process and holds no URL, key or text.
"""

import secrets
from functools import partial
from typing import Annotated, Any, Self
from weakref import WeakKeyDictionary, WeakValueDictionary

from pydantic import PlainSerializer, PlainValidator

from turnkeep import Keep, User, ValidationError
from turnkeep.kit import UserOption, check_user, resolve_user

_tickets: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_holders: WeakValueDictionary[str, Any] = WeakValueDictionary()


class Binding:
    """A `user` option that can be serialised. Call it for the current user."""

    def __init__(self, user: Any) -> None:
        if isinstance(user, Binding):
            user = user._user
        elif isinstance(user, dict) and "ticket" in user:
            holder = _holders.get(user["ticket"])
            if isinstance(holder, Keep):
                user = holder.user(user["id"], tenant=user["tenant"])
            else:
                user = holder or user
        elif callable(user):
            # Not every callable can be hashed and weakly referred to.
            user = partial(user)
        else:
            check_user(user)
        self._user: UserOption | dict[str, str] = user

    def __call__(self) -> User:
        if isinstance(self._user, dict):
            raise ValidationError(
                "This store was serialised with a connection that this process does not have. "
                "Use save_context and load_context, or give the memory a new store."
            )
        return resolve_user(self._user)

    def to_ticket(self) -> dict[str, str]:
        user = self._user
        if isinstance(user, dict):
            return user
        holder = user.keep if isinstance(user, User) else user
        ticket = _tickets.setdefault(holder, secrets.token_hex(8))
        _holders[ticket] = holder
        names = {"id": user.id, "tenant": user.tenant} if isinstance(user, User) else {}
        return {"ticket": ticket, **names}

    def __reduce__(self) -> tuple[Any, ...]:
        return Binding, (self.to_ticket(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binding) and self._user == other._user

    def __repr__(self) -> str:
        return repr(self._user) if isinstance(self._user, User) else "..."


BoundUser = Annotated[Binding, PlainValidator(Binding), PlainSerializer(Binding.to_ticket)]
