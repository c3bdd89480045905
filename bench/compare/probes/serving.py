"""Times what servers of language models do between two processes, on their own buffers, and checks every payload.

serving.py persica|nixl shm|tcp, or serving.py mooncake|gloo tcp. Each time is printed as "test microseconds us".
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable

import numpy as np
from engines import ENGINES, POOL, Array, Engine

WEIGHTS, TENSORS = 256 << 20, 300


def time_both_ranks(engine: Engine) -> None:
    rank, rng = engine.rank, np.random.default_rng(1)
    truth, shares = rng.integers(1, 1 << 63, WEIGHTS // 8).view(np.uint8), rng.lognormal(0, 1.5, TENSORS)
    tensors = np.split(truth, (shares.cumsum()[:-1] / shares.sum() * WEIGHTS).astype(int) // 64 * 64)
    pool, weights = truth[:POOL].copy(), [tensor.copy() for tensor in tensors]
    ask, answer = (engine.wait, engine.notify) if rank else (engine.notify, engine.wait)

    def timed(test: str | None, *steps: Callable[[], object], repeats: int = 1) -> None:
        engine.swap()
        started = time.perf_counter()
        for step in steps * repeats:
            step()
        if test and rank == 0:
            print(f"{test} {(time.perf_counter() - started) * 1e6 / repeats:.3f} us", flush=True)

    def transfer(test: str | None, writes: bool, page_len: int, mine: Array, theirs: Array) -> None:
        """Until the target has answered the notification."""
        is_passive = rank and not engine.is_two_sided
        timed(test, engine.wait if is_passive else lambda: engine.move(writes, page_len, mine, theirs), answer)

    engine.start()
    timed(f"register_{TENSORS}", lambda: engine.register([pool, *weights]))
    timed("connect", engine.connect, ask, answer)
    for _ in range(9):
        timed("notify_round_trip", ask, answer, repeats=50)
    for count, page_len in (2048, 4096), (512, 32768):
        for writes in True, False:
            test = f"{'write' if writes else 'read'}_{count}_pages_{page_len >> 10}KiB"
            is_filled, pages = writes == bool(rank), pool.reshape(-1, page_len)
            pool[:] = 0 if is_filled else truth[:POOL]
            for turn in range(8):
                picks = [1 + rng.permutation(len(pages) - 1)[:count] for _ in range(2)]
                mine, theirs = picks[rank], picks[1 - rank]
                transfer(test if turn else None, writes, page_len, mine, theirs)
                assert not is_filled or np.array_equal(pages[mine], truth.reshape(-1, page_len)[theirs])
    every = np.arange(1, TENSORS + 1)
    for turn in range(4):
        for tensor in weights if rank else []:
            tensor.fill(0)
        transfer("weights_256MiB" if turn else None, True, 0, every, every)
        assert all(map(np.array_equal, weights, tensors))
    engine.swap()


def main(who: str, transport: str) -> None:
    ends = multiprocessing.Pipe()
    rank = int(os.fork() == 0)
    # So a check that fails in either rank ends the other.
    ends[1 - rank].close()
    time_both_ranks(ENGINES[who](transport, rank, ends[rank]))
    # NIXL's destructors crash.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
