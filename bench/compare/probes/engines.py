"""One interface to Persica's endpoints, NIXL, Mooncake and gloo, each used as its own users do."""

import os
from abc import ABC, abstractmethod
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
POOL, NOTE = 64 << 20, b"request1"


class Engine(ABC):
    is_two_sided = False

    def __init__(self, transport: str, rank: int, pipe: Connection) -> None:
        self.transport, self.rank, self.pipe, self.unread = transport, rank, pipe, 0

    def swap(self, value: Any = None) -> Any:
        self.pipe.send(value)
        return self.pipe.recv()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def register(self, buffers: list[Array]) -> None:
        """The first is the pool of pages."""

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def move(self, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        """Moves pages of the pool, or whole buffers if `page_len` is 0, and then notifies."""

    @abstractmethod
    def notify(self) -> None: ...

    @abstractmethod
    def wait(self) -> None:
        """For one notification."""


class Persica(Engine):
    def start(self) -> None:
        import persica

        self.endpoint = persica.Endpoint(transport=self.transport, secret="compare")

    def register(self, buffers: list[Array]) -> None:
        self.regions = [self.endpoint.register(buffer) for buffer in buffers]

    def connect(self) -> None:
        address, names = self.swap((self.endpoint.address(), [region.handle() for region in self.regions]))
        self.peer = self.endpoint.connect(address)
        self.handles = [self.peer.attach(name) for name in names]

    def move(self, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        if page_len:
            post = self.peer.write_pages if writes else self.peer.read_pages
            post(self.regions[0], mine, self.handles[0], theirs, page_len, notify=NOTE).wait()
        else:
            pairs = [(self.regions[here], self.handles[there]) for here, there in zip(mine, theirs, strict=True)]
            self.peer.write(pairs, notify=NOTE).wait()

    def notify(self) -> None:
        self.peer.send(NOTE)

    def wait(self) -> None:
        assert self.endpoint.receive().data == NOTE


class Nixl(Engine):
    def start(self) -> None:
        os.environ.update(UCX_TLS={"shm": "sm,self", "tcp": "tcp"}[self.transport], NIXL_LOG_LEVEL="ERROR")
        # `import nixl` loads torch first, whose protobuf then crashes NIXL's.
        import nixl_cu12._api as nixl

        self.agent = nixl.nixl_agent(f"rank{self.rank}", nixl.nixl_agent_config(enable_prog_thread=False, backends=[]))
        self.agent.create_backend("UCX", {"ucx_error_handling_mode": "none" if self.transport == "shm" else "peer"})
        self.lists: dict[int, list[Any]] = {}

    def register(self, buffers: list[Array]) -> None:
        self.mine = np.array([(buffer.ctypes.data, buffer.nbytes, 0) for buffer in buffers], np.uint64)
        self.agent.register_memory(self.mine, "DRAM")

    def connect(self) -> None:
        metadata, self.theirs = self.swap((self.agent.get_agent_metadata(), self.mine))
        self.peer = self.agent.add_remote_agent(metadata)

    def prepare(self, owner: str, buffers: Array, page_len: int) -> Any:
        rows = [(int(buffers[0, 0]) + at, page_len, 0) for at in range(0, POOL, page_len)] if page_len else buffers
        return self.agent.prep_xfer_dlist(owner, np.array(rows, np.uint64), "DRAM")

    def move(self, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        if page_len not in self.lists:
            self.lists[page_len] = [
                self.prepare("", self.mine, page_len),
                self.prepare(self.peer, self.theirs, page_len),
            ]
        (here, there), verb = self.lists[page_len], "WRITE" if writes else "READ"
        request = self.agent.make_prepped_xfer(verb, here, mine.astype("i4"), there, theirs.astype("i4"), NOTE)
        state = self.agent.transfer(request)
        while state == "PROC":
            state = self.agent.check_xfer_state(request)
        request.release()

    def notify(self) -> None:
        self.agent.send_notif(self.peer, NOTE)

    def wait(self) -> None:
        while not self.unread:
            self.unread = sum(notes.count(NOTE) for notes in self.agent.get_new_notifs().values())
        self.unread -= 1


class Mooncake(Engine):
    def start(self) -> None:
        os.environ.update(MC_FORCE_TCP="1", MC_TCP_ENABLE_CONNECTION_POOL="1", MC_LOG_LEVEL="ERROR")
        os.environ.update(MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER="8192", GLOG_minloglevel="3")
        from mooncake import engine

        self.api, self.engine = engine, engine.TransferEngine()
        assert self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", self.transport, "") == 0

    def register(self, buffers: list[Array]) -> None:
        self.mine, self.lens = np.array([(buffer.ctypes.data, buffer.nbytes) for buffer in buffers]).T
        assert self.engine.batch_register_memory(self.mine.tolist(), self.lens.tolist()) == 0

    def connect(self) -> None:
        self.peer, self.theirs = self.swap((f"127.0.0.1:{self.engine.get_rpc_port()}", self.mine))

    def move(self, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        if page_len:
            lists = self.mine[0] + mine * page_len, self.theirs[0] + theirs * page_len, np.full(len(mine), page_len)
        else:
            lists = self.mine[mine], self.theirs[theirs], self.lens[mine]
        verb, note = self.api.Write if writes else self.api.Read, self.api.TransferNotify("compare", NOTE.decode())
        assert self.engine.batch_transfer_sync(self.peer, *(each.tolist() for each in lists), verb, note) == 0

    def notify(self) -> None:
        # A notification needs a transfer, for which page 0 is kept.
        self.move(True, 8, np.array([0]), np.array([0]))

    def wait(self) -> None:
        while not self.unread:
            self.unread = sum(note.msg == NOTE.decode() for note in self.engine.get_notifies())
        self.unread -= 1


class Gloo(Engine):
    """Pages are gathered, sent and scattered."""

    is_two_sided = True

    def start(self) -> None:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        import torch

        self.torch, self.dist = torch, torch.distributed
        self.stage, self.word = torch.zeros(16 << 20, dtype=torch.uint8), torch.zeros(2)

    def register(self, buffers: list[Array]) -> None:
        self.pool, *self.weights = map(self.torch.from_numpy, buffers)

    def connect(self) -> None:
        self.dist.init_process_group("gloo", "tcp://127.0.0.1:29577", rank=self.rank, world_size=2)

    def move(self, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        sends, stage = writes != bool(self.rank), self.stage[: len(mine) * page_len].view(len(mine), page_len)
        if page_len and sends:
            self.torch.index_select(self.pool.view(-1, page_len), 0, self.torch.from_numpy(mine), out=stage)
        post = self.dist.isend if sends else self.dist.irecv
        for work in [post(tensor, 1 - self.rank) for tensor in ([stage] if page_len else self.weights)]:
            work.wait()
        if page_len and not sends:
            self.pool.numpy().reshape(-1, page_len)[mine] = stage.numpy()

    def notify(self) -> None:
        self.dist.send(self.word, 1 - self.rank, tag=1)

    def wait(self) -> None:
        self.dist.recv(self.word, 1 - self.rank, tag=1)


ENGINES: dict[str, type[Engine]] = {"persica": Persica, "nixl": Nixl, "mooncake": Mooncake, "gloo": Gloo}
