"""State of a type that safetensors lacks is stored whole."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import nofluke
from nofluke.engine.encoding import encode_arrays, with_wide_types


def line(rng, rows):
    x = rng.normal(size=(rows, 4))
    return x, x.sum(1)


class Filtered(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.register_buffer("response", torch.from_numpy(np.fft.rfft([1, 0.5, 0.25, 0])))

    def forward(self, x):
        if self.training:
            self.response.mul_(0.99)
        return super().forward(torch.fft.irfft(torch.fft.rfft(x) * self.response.clone()).float())


def test_a_complex128_buffer_comes_back_as_it_was_trained():
    result = nofluke.compare({"filtered": Filtered}, {"task": line}, replicates=2, workers=1, training={"steps": 20})
    torch.testing.assert_close(result.model("filtered", 0).response, Filtered().response * 0.99**20)


@pytest.mark.parametrize("array", [np.array(1 + 1e-30j), np.eye(2, 3).T * 1j, np.arange(3, dtype=np.longdouble) / 3])
def test_wide_arrays_keep_their_types_shapes_and_values(array):
    found = with_wide_types(safetensors.numpy.load(encode_arrays({"a|b": array, "c|d": np.ones(2)})))
    assert found.keys() == {"a|b", "c|d"}
    np.testing.assert_array_equal(found["a|b"], array, strict=True)
