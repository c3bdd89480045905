"""Importing this module registers the back end "persica" with `torch.distributed`."""

import torch.distributed

from persica.torch._group import ProcessGroup

__all__ = ["register"]


def register() -> None:
    """Registers the back end. The versions of torch that read entry points call this by themselves."""
    torch.distributed.Backend.register_backend("persica", ProcessGroup, devices=["cpu", "cuda"])


register()
