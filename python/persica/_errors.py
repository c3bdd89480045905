"""The exceptions. They are defined here because a native class cannot have two bases."""


class Error(Exception):
    """Any failure or refusal of Persica's."""

    __module__ = "persica"


class PeerLost(Error):
    """A peer that the call depends on has died, fallen silent, been cut off or left."""

    __module__ = "persica"

    rank: int | None
    """The peer's rank, if it is one of a job."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class TimedOut(Error, TimeoutError):
    """A wait has reached its time limit. The work goes on, and its buffers are still in use."""

    __module__ = "persica"


class Busy(Error):
    """A peer has as much work outstanding as it may. Nothing was posted."""

    __module__ = "persica"


class Cancelled(Error):
    """The request was cancelled. Any part of it may have been carried out."""

    __module__ = "persica"
