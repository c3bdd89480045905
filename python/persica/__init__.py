"""One-sided communication between GPUs, over RDMA, TCP and shared memory."""

from persica._cancellation import Cancellation
from persica._errors import Busy, Cancelled, Error, PeerLost, TimedOut
from persica._native import (
    Block,
    Chain,
    Ended,
    Endpoint,
    Handle,
    Job,
    Lost,
    Message,
    Peer,
    Queue,
    Region,
    Released,
    RemoteSignal,
    Request,
    Signals,
    Stream,
    Team,
)
from persica._native import __version__ as __version__

__all__ = [
    "Block",
    "Busy",
    "Cancellation",
    "Cancelled",
    "Chain",
    "Ended",
    "Endpoint",
    "Error",
    "Handle",
    "Job",
    "Lost",
    "Message",
    "Peer",
    "PeerLost",
    "Queue",
    "Region",
    "Released",
    "RemoteSignal",
    "Request",
    "Signals",
    "Stream",
    "Team",
    "TimedOut",
]
