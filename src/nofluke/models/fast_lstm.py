"""Keras's LSTM with the same weights and results, computed faster on the torch backend."""

from typing import Any

import keras
import torch
from torch import Tensor

_FEW_ROWS = 48  # up to here a step is mostly overhead, which PyTorch's fused kernel avoids


class FastLSTM(keras.layers.LSTM):
    """With `repeat`, it takes one vector for each row, and stands for `RepeatVector` and the LSTM after it."""

    def __init__(self, units: int, repeat: int | None = None) -> None:
        super().__init__(units, return_sequences=repeat is not None)
        self.repeat, self.input_spec = repeat, None

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        super().build((None, None, sequences_shape[-1]))

    def compute_output_shape(self, sequences_shape: Any, initial_state_shape: Any = None) -> tuple[int, ...]:
        return (sequences_shape[0], *([self.repeat] if self.repeat else []), self.units)

    def call(self, sequences: Tensor, initial_state: None = None) -> Tensor:
        weights = (self.cell.kernel.value, self.cell.recurrent_kernel.value, self.cell.bias.value)
        steps = sequences.unsqueeze(0) if self.repeat else sequences.transpose(0, 1)
        run = _fused if len(sequences) <= _FEW_ROWS and not sequences.is_cuda else _unrolled
        states = run(steps, self.repeat or 1, *weights)
        return torch.stack(states, dim=1) if self.repeat else states[-1]


def _fused(steps: Tensor, repeat: int, kernel: Tensor, recurrent: Tensor, bias: Tensor) -> list[Tensor]:
    start = steps.new_zeros(1, steps.shape[1], len(recurrent))
    weights = [kernel.T.contiguous(), recurrent.T.contiguous(), bias, torch.zeros_like(bias)]
    states = torch.lstm(steps.repeat(repeat, 1, 1), (start, start), weights, True, 1, 0.0, True, False, False)[0]
    return list(states)


def _unrolled(steps: Tensor, repeat: int, kernel: Tensor, recurrent: Tensor, bias: Tensor) -> list[Tensor]:
    """Projects a repeated input once, and never multiplies by the first state, which is zero."""
    # tanh(x) = 2·sigmoid(2x) - 1, and PyTorch's sigmoid is several times faster than its tanh.
    doubling = bias.new_tensor([1, 1, 2, 1]).repeat_interleave(len(recurrent))
    kernel, recurrent, bias = kernel * doubling, recurrent * doubling, bias * doubling
    states: list[Tensor] = []
    for projected in [torch.addmm(bias, step, kernel) for step in steps] * repeat:
        gates = (states[-1] @ recurrent + projected if states else projected).sigmoid()
        enter, forget, candidate, leave = gates.chunk(4, dim=1)
        added = enter * (2 * candidate - 1)
        cell: Tensor = added.addcmul(forget, cell) if states else added  # noqa: F821
        states.append(leave * (2 * (2 * cell).sigmoid() - 1))
    return states
