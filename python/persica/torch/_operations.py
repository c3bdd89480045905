"""torch's collective calls, in terms of a team's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from torch.distributed import ReduceOp

import persica

OPERATORS = [
    (ReduceOp.SUM, "sum"),
    (ReduceOp.AVG, "sum"),
    (ReduceOp.PRODUCT, "product"),
    (ReduceOp.MIN, "min"),
    (ReduceOp.MAX, "max"),
    (ReduceOp.BAND, "and"),
    (ReduceOp.BOR, "or"),
    (ReduceOp.BXOR, "xor"),
]


def _reduction(op: ReduceOp, tensor: torch.Tensor) -> dict[str, Any]:
    name = next((name for known, name in OPERATORS if op == known), None)
    if name is None or (op == ReduceOp.AVG and not tensor.is_floating_point()):
        raise persica.Error(f"the back end cannot reduce {tensor.dtype} with {getattr(op, 'op', op)}")
    if tensor.dtype == torch.bool:
        # A sum would leave bytes that are neither 0 nor 1.
        return {"op": "max" if name == "sum" else name, "dtype": "uint8"}
    return {"op": name}


def _finish_reduction(op: ReduceOp, tensor: torch.Tensor, team: persica.Team) -> None:
    if op == ReduceOp.AVG:
        tensor.div_(team.size)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous()


@contextmanager
def _written(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensor itself if it is contiguous, and otherwise a copy that is copied back."""
    dense = _dense(tensor)
    yield dense
    if not tensor.is_contiguous():
        tensor.copy_(dense)


def _lens(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [tensor.nbytes for tensor in tensors]


def _check_types(like: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    if any(tensor.dtype != like.dtype for tensor in tensors):
        raise persica.Error("the tensors of a call must all have one dtype")


def _joined(tensors: Sequence[torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    _check_types(like, tensors)
    return torch.cat([tensor.reshape(-1) for tensor in tensors]) if tensors else like.new_empty(0)


@contextmanager
def _split_into(tensors: Sequence[torch.Tensor], like: torch.Tensor) -> Iterator[torch.Tensor]:
    """One buffer, whose parts are then copied to `tensors`."""
    _check_types(like, tensors)
    counts = [tensor.numel() for tensor in tensors]
    whole = like.new_empty(sum(counts))
    yield whole
    for tensor, part in zip(tensors, whole.split(counts), strict=True):
        tensor.copy_(part.view(tensor.shape))


def _only(rank: int, tensor: torch.Tensor, team: persica.Team) -> list[int]:
    return [tensor.nbytes if member == rank else 0 for member in range(team.size)]


def broadcast(team: persica.Team, tensors: Sequence[torch.Tensor], root: int) -> None:
    for tensor in tensors:
        if team.rank == root:
            team.broadcast(_dense(tensor), root)
        else:
            with _written(tensor) as data:
                team.broadcast(data, root)


def allreduce(team: persica.Team, tensors: Sequence[torch.Tensor], op: ReduceOp) -> None:
    for tensor in tensors:
        with _written(tensor) as data:
            team.allreduce(data, **_reduction(op, data))
            _finish_reduction(op, data, team)


def reduce(team: persica.Team, tensor: torch.Tensor, root: int, op: ReduceOp) -> None:
    with _written(tensor) as data:
        team.reduce(data, root, **_reduction(op, data))
        if team.rank == root:
            _finish_reduction(op, data, team)


def allgather(team: persica.Team, output: torch.Tensor, input: torch.Tensor) -> None:
    _check_types(input, [output])
    with _written(output) as out:
        team.allgather(_dense(input), out)


def allgather_list(team: persica.Team, outputs: Sequence[torch.Tensor], input: torch.Tensor) -> None:
    with _split_into(outputs, input) as out:
        team.allgather(_dense(input), out, lens=_lens(outputs))


def reduce_scatter(
    team: persica.Team, output: torch.Tensor, input: torch.Tensor, op: ReduceOp, lens: list[int] | None = None
) -> None:
    _check_types(input, [output])
    with _written(output) as out:
        team.reduce_scatter(_dense(input), out, lens=lens, **_reduction(op, out))
        _finish_reduction(op, out, team)


def reduce_scatter_list(team: persica.Team, output: torch.Tensor, inputs: Sequence[torch.Tensor], op: ReduceOp) -> None:
    reduce_scatter(team, output, _joined(inputs, output), op, _lens(inputs))


def all_to_all(
    team: persica.Team, output: torch.Tensor, input: torch.Tensor, output_rows: list[int], input_rows: list[int]
) -> None:
    def lens(tensor: torch.Tensor, rows: list[int]) -> list[int]:
        row_len = prod(tensor.shape[1:]) * tensor.element_size()
        return [count * row_len for count in rows or [len(tensor) // team.size] * team.size]

    _check_types(input, [output])
    # Ranks may differ in whether they list their rows, and must still make the same call.
    with _written(output) as out:
        team.all_to_all(_dense(input), out, lens=lens(input, input_rows), out_lens=lens(output, output_rows))


def all_to_all_list(team: persica.Team, outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
    with _split_into(outputs, inputs[0]) as out:
        team.all_to_all(_joined(inputs, out), out, lens=_lens(inputs), out_lens=_lens(outputs))


def gather(team: persica.Team, outputs: Sequence[torch.Tensor], input: torch.Tensor, root: int) -> None:
    with _split_into(outputs, input) as out:
        team.all_to_all(_dense(input), out, lens=_only(root, input, team), out_lens=_lens(outputs) or [0] * team.size)


def scatter(team: persica.Team, output: torch.Tensor, inputs: Sequence[torch.Tensor], root: int) -> None:
    with _written(output) as out:
        lens = _lens(inputs) or [0] * team.size
        team.all_to_all(_joined(inputs, out), out, lens=lens, out_lens=_only(root, out, team))
