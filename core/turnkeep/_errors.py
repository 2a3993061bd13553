"""The error tree. No message holds a turn's text, a stored value, a key or a password."""


class TurnkeepError(Exception):
    """The base of every error that Turnkeep raises.

    It is not a `RuntimeError`, because CrewAI swallows those.
    """


class ValidationError(TurnkeepError, ValueError):
    """An argument is malformed or past a limit. Nothing was written."""


class ConflictError(TurnkeepError):
    """The thread changed or was deleted since it was read. Read it again, then decide."""


class OwnershipError(TurnkeepError):
    """The thread belongs to another user."""


class QuotaError(TurnkeepError):
    """The service's plan is used up, so a write was not stored or a read was not answered."""


class AuthError(TurnkeepError):
    """An API key, a database password or an encryption key is missing or wrong."""


class UnavailableError(TurnkeepError):
    """The store or a model cannot be reached or cannot take the call now. A retry may work."""


class DataError(TurnkeepError):
    """Stored data cannot be read. It is left as it is."""


class StaleReadError(DataError):
    """Something was deleted from a thread while it was being read. A new read will work."""


class UnsupportedError(TurnkeepError):
    """This back end cannot do what was asked."""
