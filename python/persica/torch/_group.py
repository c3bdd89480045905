"""The methods that torch calls. Their names and arguments are those of `c10d::ProcessGroup`."""

from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import persica
from persica.torch import _operations as operations
from persica.torch._channels import EXIT_SECONDS, Call, Channels
from persica.torch._work import Work


def _is_async(opts: Any) -> bool:
    return bool(getattr(opts, "asyncOp", True))


def _op(opts: Any) -> ReduceOp:
    # Callers of a group's own methods may give the operator in place of the options, or nothing.
    return ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)


def _flat(lists: list[list[Tensor]]) -> list[Tensor]:
    return [tensor for tensors in lists for tensor in tensors]


class ProcessGroup(torch.distributed.ProcessGroup):
    """Each group is a job of its own, so the loss of a rank concerns only the groups that it is in."""

    def __init__(self, store: torch.distributed.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._channels = Channels(store, rank, size, timeout)
        self._name = ""
        self._description = ""

    def _run(self, call: Call, inputs: list[Tensor], outputs: list[Tensor], opts: Any) -> Work:
        return self._channels.collective(call, inputs, outputs, _is_async(opts))

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        root = opts.rootRank
        return self._run(lambda team: operations.broadcast(team, tensors, root), [], tensors, opts)

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        op = _op(opts)
        return self._run(lambda team: operations.allreduce(team, tensors, op), [], tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        (tensor,), root, op = tensors, opts.rootRank, _op(opts)
        return self._run(lambda team: operations.reduce(team, tensor, root, op), [], tensors, opts)

    def allgather(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        (outputs,), (input,) = output_lists, inputs
        return self._run(lambda team: operations.allgather_list(team, outputs, input), inputs, outputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        def call(team: persica.Team) -> None:
            for output, input in zip(outputs, inputs, strict=True):
                operations.allgather(team, output, input)

        return self._run(call, inputs, outputs, opts)

    def reduce_scatter(self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any = None) -> Work:
        (output,), (inputs,), op = outputs, input_lists, _op(opts)
        return self._run(lambda team: operations.reduce_scatter_list(team, output, inputs, op), inputs, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        op = _op(opts)

        def call(team: persica.Team) -> None:
            for output, input in zip(outputs, inputs, strict=True):
                operations.reduce_scatter(team, output, input, op)

        return self._run(call, inputs, outputs, opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        return self._run(
            lambda team: operations.all_to_all(team, output, input, output_rows, input_rows), [input], [output], opts
        )

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self._run(lambda team: operations.all_to_all_list(team, outputs, inputs), inputs, outputs, opts)

    def gather(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        outputs, (input,), root = _flat(output_lists), inputs, opts.rootRank
        return self._run(lambda team: operations.gather(team, outputs, input, root), inputs, outputs, opts)

    def scatter(self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any) -> Work:
        (output,), inputs, root = outputs, _flat(input_lists), opts.rootRank
        return self._run(lambda team: operations.scatter(team, output, inputs, root), inputs, outputs, opts)

    def barrier(self, opts: Any = None) -> Work:
        return self._channels.barrier(_is_async(opts))

    def send(self, tensors: list[Tensor], receiver: int, tag: int) -> Work:
        (tensor,) = tensors
        return self._channels.transfer(tensor, self.rank(), receiver, tag)

    def recv(self, tensors: list[Tensor], sender: int, tag: int) -> Work:
        (tensor,) = tensors
        return self._channels.transfer(tensor, sender, self.rank(), tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        raise persica.Error("the back end cannot receive from any rank: name the source")

    allreduce_coalesced = allreduce

    # What earlier versions of torch call them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def shutdown(self) -> None:
        self._channels.close(None)

    def abort(self) -> None:
        self._channels.close(EXIT_SECONDS)

    def getBackendName(self) -> str:
        return "persica"

    # torch asks a group's back end what it supports, as when `init_process_group` is given a `device_id`.
    supports_splitting = False
    supports_coalescing = False

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    # The base class keeps these in its C++ back ends, of which this group has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
