"""The settings of `optim_db`, each trained through a marked step and compared with the plain loop."""

from functools import partial
from typing import NamedTuple

import torch
from torch.testing._internal import common_optimizers

import nofluke
from nofluke.compiler.group import Group
from pytorch_suites.checks import DIFFERENT, REFUSED, SAME

STEPS = 40
TOLERANCE = 1e-4  # of the norm of each weight's change
BFLOAT16_TOLERANCE = 2e-2  # for Muon, in which one float32 bit may decide a bfloat16 one


class OptimizerCase(NamedTuple):
    kind: type
    options: dict

    def train(self, seed):
        torch.manual_seed(seed)
        starts = [torch.randn(5, 7) / 100, torch.randn(7, 3) / 100]
        weights = [start.clone().requires_grad_() for start in starts]
        options = {name: value.clone() if torch.is_tensor(value) else value for name, value in self.options.items()}
        optimizer = self.kind(weights, **options)

        @nofluke.step
        def update(x):
            optimizer.zero_grad()
            ((x @ weights[0] + 0.5).tanh() @ weights[1] - x[:, :3] - 1).square().mean().backward()
            optimizer.step()

        update.scan(torch.randn(STEPS, 8, 5))
        return [weight.detach() - start for weight, start in zip(weights, starts, strict=True)]

    def check(self):
        """A verdict, and what went wrong."""
        group = Group(None)
        found = group.run([partial(self.train, seed) for seed in (0, 1)])
        if not group.compiled or group.reasons:
            return REFUSED, f"{group.reasons} ({self.options})"
        tolerance = BFLOAT16_TOLERANCE if self.kind is torch.optim.Muon else TOLERANCE
        for seed, changes in enumerate(found):
            for ours, theirs in zip(changes, self.train(seed), strict=True):
                if not (error := (ours - theirs).norm() / theirs.norm()) <= tolerance:
                    return DIFFERENT, f"a weight's change is off by {error:.1e} of its norm ({self.options})"
        return SAME, ""


def optimizer_suite():
    """L-BFGS and SparseAdam are left out, as they never compile."""
    return {
        info.name: partial(optimizer_cases, info)
        for info in common_optimizers.optim_db
        if not (info.step_requires_closure or info.only_supports_sparse_grads)
    }


def optimizer_cases(info):
    every = common_optimizers._get_optim_inputs_including_global_cliquey_kwargs
    samples = every("cpu", torch.float32, info, skip=("differentiable",))
    return [OptimizerCase(info.optim_cls, sample.kwargs) for sample in samples]
