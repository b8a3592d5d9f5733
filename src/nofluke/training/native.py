"""The stack of a built-in network, whose layers carry the replicate axis themselves."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nofluke.errors import UserError
from nofluke.training.dropout import Dropout
from nofluke.training.learner import Job
from nofluke.training.stack import Named, Stack, build_each

MOST_PARAMETERS = 250_000_000  # in a group

# What a built-in network is handed to apply dropout with: it takes a tensor and a rate.
Drop = Callable[[Tensor, float], Tensor]


def keep_all(x: Tensor, rate: float) -> Tensor:
    return x


class NativeStack(Stack):
    """For a module built with one replicate's parameters, and called with a leading axis on all of them."""

    method = "stacked"
    traceable = True
    takes_masks = True

    def __init__(self, job: Job, build: Callable[[], nn.Module]) -> None:
        with torch.device("meta"):
            count = sum(each.numel() for each in build().parameters())
        if count * len(job.seeds) > MOST_PARAMETERS:
            raise UserError(
                f"{len(job.seeds)} replicates of {count:,} parameters are over the limit of {MOST_PARAMETERS:,} "
                "in a group: shrink the model, or lower `training.group`"
            )
        modules = build_each(job, build)
        super().__init__(job, [dict(module.named_parameters()) for module in modules], [{}])
        self.module = modules[0].to(self.flat)

    def forward(self, parameters: Named, inputs: Tensor, mask: Tensor | None, dropout: Dropout | None) -> Tensor:
        self.module.train(dropout is not None)
        return functional_call(self.module, parameters, (inputs, mask, dropout or keep_all))

    def ordinary_model(self) -> nn.Module:
        self.module.load_state_dict({name: each[0] for name, each in self.tensors().items()})
        return OneReplicate(self.module).eval()


class OneReplicate(nn.Module):
    """A built-in network as an ordinary module, from [rows, ...] to [rows, ...]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        parameters = {name: each[None] for name, each in self.network.named_parameters()}
        dropout = nn.functional.dropout if self.training else keep_all
        group_mask = None if mask is None else mask[None]
        return functional_call(self.network, parameters, (inputs[None], group_mask, dropout))[0]
