import sys
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Sequence
from typing import Any, Literal, Protocol, Self, TypeAlias, final

from typing_extensions import Buffer

from persica._cancellation import Cancellation
from persica._errors import Error, PeerLost

__all__ = [
    "Alarm",
    "Block",
    "Chain",
    "Ended",
    "Endpoint",
    "Handle",
    "Job",
    "Lost",
    "Message",
    "Peer",
    "Queue",
    "Region",
    "Released",
    "RemoteSignal",
    "Request",
    "Signals",
    "Stream",
    "Team",
    "__version__",
    "run_command",
]
__version__: str

class _DLPack(Protocol):
    def __dlpack__(self, /, *args: Any, **kwargs: Any) -> Any: ...

_Tensor: TypeAlias = Buffer | _DLPack
_Pairs: TypeAlias = Iterable[tuple[Region, Handle]]
_BlockPairs: TypeAlias = Iterable[tuple[Region | Block, Handle | Block]]
_Pages: TypeAlias = Iterable[int] | _Tensor
_Event: TypeAlias = Message | Ended | Released | Lost
_Op: TypeAlias = Literal["sum", "product", "min", "max", "and", "or", "xor"]

def run_command(arguments: Sequence[str], itself: Sequence[str]) -> int: ...

@final
class Job:
    """This process's place among a fixed set of ranks.

    It joins the job that the launcher describes, or makes one of a single rank. Each keyword is a setting, such as
    `transport="tcp"`. With `rank`, `size` and `all_gather`, it needs no launcher: `all_gather(mine)` is called once,
    and returns every rank's bytes in order.
    """

    def __new__(cls, *, all_gather: Callable[[bytes], Sequence[bytes]] | None = None, **settings: object) -> Self: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def world(self) -> Team:
        """The team of all ranks."""

    def local_gpu(self) -> int:
        """The CUDA ordinal of this rank's GPU."""

    def alloc(self, len: int, *, gpu: int | None = None) -> Region:
        """Allocates `len` zero bytes, on the host or that GPU. Allocated regions get the best paths."""

    def register(self, tensor: _Tensor, *, read_only: bool = False) -> Region:
        """Makes a region of a contiguous tensor, with no copy, and keeps the tensor alive."""

    def attach(self, handle: bytes) -> Handle:
        """Attaches the region that any rank's `Region.handle()` names."""

    def endpoint(self, **settings: object) -> Endpoint:
        """Opens an endpoint on this rank's regions. Only the secret, interfaces, ports and transports count."""

    def exchange(self, region: Region) -> list[Handle]:
        """Collective: gives every rank's region to all."""

    def signals(self, count: int = 1, *, gpu: int | None = None) -> Signals:
        """Collective: makes `count` signals on this rank, all zero. Those on a GPU are for its streams."""

    def queue(self) -> Queue: ...
    def chain(
        self,
        *,
        put: _BlockPairs | None = None,
        get: _BlockPairs | None = None,
        signal: Sequence[RemoteSignal] | None = None,
    ) -> Chain:
        """Prepares transfers between here and there. Each signal gains 1 once the puts to its rank have landed."""

    def stream(self, cuda_stream: int | None = None, *, gpu: int | None = None, timeout: float | None = None) -> Stream:
        """Makes a CUDA stream, or borrows one that outlives the result. `timeout` limits each wait that runs on it."""

    def team(self, ranks: Sequence[int], tag: int = 0) -> Team:
        """Makes a team of `ranks`, in that order. Only they call it. Threads that do so at once differ in `tag`."""

    def barrier(self, timeout: float | None = None) -> None:
        """Collective. After a timeout or Ctrl-C, the next call goes on waiting for the same barrier."""

    def close_mappings(self) -> None:
        """Unmaps other ranks' GPU memory whose handles or regions are gone. It may wait for running kernels."""

    def close(self) -> None:
        """Refuses further calls. The rank leaves once all that was made from the job is gone too."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Region:
    """Memory that peers can read and write, or a slice of it. Other libraries can view it as bytes, with no copy."""

    @property
    def gpu(self) -> int | None:
        """The CUDA ordinal, or None on the host."""

    @property
    def id(self) -> int:
        """The number by which `Released` names it."""

    @property
    def address(self) -> int: ...
    def handle(self) -> bytes:
        """Names the whole region to peers. The bytes may travel any way."""

    def block(self, width: int, rows: tuple[int, int], planes: tuple[int, int] | None = None) -> Block:
        """Rows of `width` bytes from the start of this slice. `rows` and `planes` are each a count and a pitch."""

    def read(self) -> bytes: ...
    def write(self, data: _Tensor) -> None:
        """Copies host data to the start of this slice."""

    def close(self) -> None:
        """Retires the whole region, once no view of it is left. Its handles go stale, and its tensor is let go."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: slice, /) -> Region: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    if sys.version_info >= (3, 12):
        def __release_buffer__(self, buffer: memoryview, /) -> None: ...

@final
class Handle:
    """A peer's region, or a slice of it."""

    def block(self, width: int, rows: tuple[int, int], planes: tuple[int, int] | None = None) -> Block:
        """As `Region.block`."""

    def path(self, region: Region) -> str:
        """Says how bytes travel between `region` and this one, and why."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: slice, /) -> Handle: ...

@final
class Block:
    """Bytes with gaps, in a region or a handle, for a chain."""

@final
class Queue:
    """Posts one-sided operations. They are unordered, except by a fence or a signal."""

    def put(self, pairs: _Pairs) -> None:
        """Copies each pair from here to there. The sources must stay unchanged until a flush."""

    def get(self, pairs: _Pairs) -> None:
        """Copies each pair from there to here. The bytes are here after a flush."""

    def put_pages(self, here: Region, here_pages: _Pages, there: Handle, there_pages: _Pages, page_len: int) -> None:
        """Puts page `here_pages[i]` into page `there_pages[i]`. Page n starts at byte `n * page_len`."""

    def get_pages(self, here: Region, here_pages: _Pages, there: Handle, there_pages: _Pages, page_len: int) -> None:
        """Gets page `there_pages[i]` into page `here_pages[i]`."""

    def signal(self, signal: RemoteSignal, *, add: int | None = None, set: int | None = None) -> None:
        """Adds to a signal, by default 1, or sets it, once the earlier puts to its rank have landed."""

    def fence(self) -> None:
        """Makes later puts to each rank land after the earlier ones."""

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every earlier operation is complete."""

@final
class Signals:
    """64-bit counters on every rank. Whoever sees a signal sees the puts before it."""

    def on(self, rank: int, index: int = 0) -> RemoteSignal: ...
    def wait(
        self, at_least: int, index: int = 0, *, timeout: float | None = None, senders: Sequence[int] | None = None
    ) -> int:
        """Waits for one of this rank's, and returns its value. With `senders`, only their loss ends the wait."""

    def wait_next(self, *, timeout: float | None = None, senders: Sequence[int] | None = None) -> int:
        """The nth such wait returns n, once all this rank's signals are n or more."""

@final
class RemoteSignal:
    """One signal of some rank, to add to or set."""

@final
class Chain:
    """Prepared transfers and signals."""

    def start(self) -> None: ...
    def wait(self, timeout: float | None = None) -> None:
        """Waits until the starts so far are complete."""

@final
class Stream:
    """A queue whose calls run in the order of a CUDA stream. Keep what a call names alive until it has run."""

    @property
    def cuda_stream(self) -> int: ...
    def put(self, pairs: _Pairs) -> None: ...
    def get(self, pairs: _Pairs) -> None: ...
    def signal(self, signal: RemoteSignal, *, add: int | None = None, set: int | None = None) -> None: ...
    def start(self, chain: Chain) -> None: ...
    def wait(self, signals: Signals, at_least: int, index: int = 0) -> None: ...
    def wait_next(self, signals: Signals) -> None: ...
    def fence(self) -> None: ...
    def flush(self) -> None: ...
    def synchronize(self) -> None:
        """Waits until all work on the stream has run, and raises its failure if it has one."""

@final
class Team:
    """Ranks that make collective calls together, in the same order. A call that fails breaks the team.

    Lengths are in bytes. `dtype`, such as "float32", is needed only where the data has no type, as in an allocated
    region.
    """

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def on_gpu(self, stream: Stream, workspace_len: int | None = None) -> Team:
        """Collective: makes a team whose calls are enqueued on `stream`. Keep it and the data until they have run."""

    def limit_waits(self, timeout: float | None) -> None:
        """Sets the time limit of each later call."""

    def barrier(self) -> None: ...
    def broadcast(self, data: _Tensor, root: int) -> None: ...
    def allreduce(self, data: _Tensor, op: _Op = "sum", *, dtype: str | None = None) -> None:
        """Replaces each element by its combination over all members."""

    def reduce(self, data: _Tensor, root: int, op: _Op = "sum", *, dtype: str | None = None) -> None:
        """An allreduce that changes only the root's data."""

    def reduce_scatter(
        self,
        data: _Tensor,
        out: _Tensor,
        op: _Op = "sum",
        *,
        dtype: str | None = None,
        lens: Sequence[int] | None = None,
    ) -> None:
        """Gives each member its part of the combination. The parts are equal, or as long as `lens` says."""

    def allgather(self, data: _Tensor, out: _Tensor, *, lens: Sequence[int] | None = None) -> None:
        """Fills `out` with every member's data. The parts are equal, or as long as `lens` says."""

    def all_to_all(
        self, data: _Tensor, out: _Tensor, *, lens: Sequence[int] | None = None, out_lens: Sequence[int] | None = None
    ) -> None:
        """Sends each member a part of `data`, and fills `out` with a part from each."""

@final
class Endpoint:
    """A place at which peers that come and go reach this process's regions, and it theirs.

    Each keyword is a setting. Peers need the same `secret`, which is by default the key file's. No call that connects,
    attaches, posts, cancels or closes waits for a peer. Its peers, regions and requests do not keep it open.
    """

    def __new__(cls, **settings: object) -> Self: ...
    def address(self) -> bytes:
        """What others connect to. It holds no secret, and may travel any way."""

    def connect(self, address: bytes) -> Peer:
        """The peer at `address`. Work can be posted at once, and raises `PeerLost` if no connection comes about."""

    def local_gpu(self) -> int: ...
    def alloc(self, len: int, *, gpu: int | None = None) -> Region:
        """Allocates `len` zero bytes, on the host or that GPU."""

    def register(self, tensor: _Tensor, *, read_only: bool = False) -> Region:
        """Makes a region of a contiguous tensor, with no copy. It keeps the tensor until the region is `Released`."""

    def receive(self, timeout: float | None = None) -> Message:
        """The oldest message from any peer. Other events stay, and a loss does not end the wait."""

    def next_event(self, timeout: float | None = None) -> _Event: ...
    def events(self) -> list[_Event]:
        """All that have come, oldest first. It does not wait."""

    def fileno(self) -> int:
        """A descriptor that is readable while there are events, and once the endpoint is closed."""

    def __aiter__(self) -> AsyncIterator[_Event]:
        """Each event as it comes, until the endpoint is closed."""

    @property
    def closed(self) -> bool: ...
    def close(self) -> None:
        """Cancels all requests and closes all peers. Messages that have not left yet are dropped."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Peer:
    """Another endpoint, for as long as one connection to it lasts. Objects for the same peer are equal."""

    @property
    def id(self) -> int: ...
    def address(self) -> bytes: ...
    def check(self) -> None:
        """Raises `PeerLost` once it is lost or closed."""

    def attach(self, handle: bytes) -> Handle:
        """Attaches the region of this peer that its `Region.handle()` names."""

    def write(self, pairs: _Pairs, notify: bytes | None = None) -> Request:
        """Copies each pair's bytes from here to there. The message `notify` arrives after all have landed."""

    def read(self, pairs: _Pairs, notify: bytes | None = None) -> Request:
        """Copies each pair's bytes from there to here. The message `notify` arrives after all have been read."""

    def write_pages(
        self,
        here: Region,
        here_pages: _Pages,
        there: Handle,
        there_pages: _Pages,
        page_len: int,
        notify: bytes | None = None,
    ) -> Request:
        """Writes page `here_pages[i]` to page `there_pages[i]`. Page n starts at byte `n * page_len`."""

    def read_pages(
        self,
        here: Region,
        here_pages: _Pages,
        there: Handle,
        there_pages: _Pages,
        page_len: int,
        notify: bytes | None = None,
    ) -> Request:
        """Reads page `there_pages[i]` into page `here_pages[i]`."""

    def send(self, data: bytes) -> None:
        """Sends up to 64 KiB. Messages to one peer arrive once and in order, with a request or without."""

    def receive(self, timeout: float | None = None) -> Message:
        """This peer's oldest message. Once none is left, it raises as `check` does."""

    def close(self) -> None:
        """Cancels its requests and ends the connection. Messages still arrive, unless a request was under way."""

    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def abort(self) -> None:
        """Like `close`, but drops unsent messages. Nothing more of the peer's lands here, unless it maps the region.

        libfabric cannot stop the writes that are under way.
        """

@final
class Request:
    """One batch. Once it has ended, none of its bytes will land in this process, and its sources are free."""

    @property
    def id(self) -> int: ...
    def done(self) -> bool:
        """Whether it has ended, in any way."""

    def wait(self, timeout: float | None = None) -> None:
        """Raises if it has failed or been cancelled. It goes on after a timeout or Ctrl-C."""

    def cancel(self) -> Cancellation:
        """Ends it. If it was under way, that closes the peer's link."""

    def __await__(self) -> Generator[Any]:
        """As `wait`. Cancelling the task does not cancel the request."""

@final
class Message:
    @property
    def peer(self) -> Peer: ...
    @property
    def data(self) -> bytes: ...

@final
class Ended:
    """A request has ended. There is no such event if it is dropped after it has told its outcome itself."""

    @property
    def peer(self) -> Peer: ...
    @property
    def request(self) -> int:
        """Its `id`."""

    @property
    def error(self) -> Error | None: ...

@final
class Released:
    """Nobody can touch the tensor of a closed region any more."""

    @property
    def region(self) -> int:
        """Its `id`."""

@final
class Lost:
    """A peer has closed, died, fallen silent or been cut off. Its messages come first."""

    @property
    def peer(self) -> Peer: ...
    @property
    def error(self) -> PeerLost: ...

@final
class Alarm:
    """Private to `persica._asyncio`."""

    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def set(self, request: Request) -> bool: ...
    def take_ended(self) -> list[int]: ...
