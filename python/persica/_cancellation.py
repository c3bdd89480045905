"""What `Request.cancel` gives."""

import enum


class Cancellation(enum.Enum):
    """What it took to cancel a request. As in asyncio, it is false if nothing was cancelled."""

    TOO_LATE = 0
    WITHDRAWN = 1
    CLOSED_LINK = 2

    def __bool__(self) -> bool:
        return self is not Cancellation.TOO_LATE
