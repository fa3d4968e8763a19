"""The exception types that qphn defines."""


class BudgetError(ValueError):
    """The jobs would cost more than the remaining budget or account quota. None of them was submitted."""


class ServiceError(OSError):
    """IBM's service was unreachable, rejected a request, or failed a job."""


class UnsupportedVersionError(ValueError):
    """A stored file has a newer format version than this release reads."""
