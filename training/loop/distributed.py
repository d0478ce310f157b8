"""The processes that `torchrun` starts to train one model. Without it, there is one."""

import atexit
import os
import time
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from tomrt.base.errors import TomrtError


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that train together, and the ways that they share values."""

    rank: int = 0
    count: int = 1

    def all_max(self, value: float) -> float:
        """The greatest of every process's value, so that all decide alike. All must call it."""
        if self.count == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return float(shared)

    def clock(self) -> float:
        """The first process's time."""
        return self.all_max(0.0 if self.rank else time.monotonic())

    def copy_first(self, *tensors: Tensor | None) -> None:
        """Give every process the first one's values, in place. All must call it."""
        for tensor in tensors if self.count > 1 else ():
            if tensor is not None:
                distributed.broadcast(tensor.detach(), 0)

    def average(self, gradient: Tensor) -> None:
        """Replace a gradient with the mean of every process's. All must call it."""
        if self.count > 1:
            distributed.all_reduce(gradient.div_(self.count))


def join(device: torch.device) -> tuple[ProcessGroup, torch.device]:
    """Meet the other processes, if there are any, and take this one's own GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
        return ProcessGroup(), device
    if device.type == "cuda":
        rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if (here := int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))) > gpus:
            raise TomrtError(
                f"torchrun started {here} processes here, and each needs a GPU of its own. "
                f"Pass --nproc-per-node {gpus}, or train with --device cpu."
            )
        device = torch.device("cuda", rank)
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size()), device
