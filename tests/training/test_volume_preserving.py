import json

import pytest
import torch
from jobs import job_for
from projects import ROOT
from torch.func import functional_call
from torch.testing import assert_close

from nofluke import VolumePreservingAttention
from nofluke.studies.waves.forecaster import AttentionForecaster
from nofluke.studies.waves.task import Waves

CASES = json.loads((ROOT / "tests/data/attention_vectors.json").read_bytes())["cases"]
each_length = pytest.mark.parametrize("steps", [2, 3, 5, 8])
each_weighting = pytest.mark.parametrize("weighting", ["skew", "arbitrary"])


def layer_and_input(weighting, steps):
    torch.manual_seed(steps)
    return VolumePreservingAttention(4, weighting).double(), torch.randn(4, steps, dtype=torch.float64)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_vectors(case):
    a, z, expected = (torch.tensor(case[key], dtype=torch.float64) for key in ("A", "Z", "output"))
    layer = VolumePreservingAttention(case["d"], "skew" if case["skew_sym"] else "arbitrary")
    layer.weight.data = a[tuple(torch.tril_indices(*a.shape, -1))] if case["skew_sym"] else a
    assert_close(layer(z), expected, atol=1e-12, rtol=0)
    assert_close(layer(z.expand(2, 3, -1, -1))[1, 2], expected)
    assert determinant(layer, z) == pytest.approx(case["jacobian_det"], abs=1e-6)


def determinant(layer, z):
    return torch.autograd.functional.jacobian(layer, z).reshape(z.numel(), -1).det().item()


@each_length
@each_weighting
def test_the_mixing_is_orthogonal(weighting, steps):
    layer, z = layer_and_input(weighting, steps)
    identity = torch.eye(steps, dtype=torch.float64)
    mixing = layer.mix(identity, z)
    assert_close(mixing @ mixing.T, identity)
    assert_close(layer(z), z @ mixing)


@each_length
def test_only_the_skew_weighting_preserves_volume(steps):
    assert determinant(*layer_and_input("skew", steps)) == pytest.approx(1, abs=1e-9)
    assert determinant(*layer_and_input("arbitrary", steps)) != pytest.approx(1, abs=1e-3)


@each_length
@each_weighting
def test_gradients(weighting, steps):
    layer, z = layer_and_input(weighting, steps)
    arguments = (layer.weight.detach().requires_grad_(), z.requires_grad_())
    assert torch.autograd.gradcheck(lambda weight, z: functional_call(layer, {"weight": weight}, z), arguments)


@pytest.mark.parametrize(("width", "counts"), [(2, [8, 11, 7]), (10, [76, 131, 31])])
def test_published_parameter_counts(width, counts):
    job = job_for(Waves(points=10), [0])
    models = [AttentionForecaster(width=width, attention=each) for each in ("skew", "arbitrary", "identity")]
    assert [sum(each.numel() for each in model.build(job).parameters()) for model in models] == counts


@pytest.mark.parametrize("attention", ["skew", "arbitrary", "softmax", "identity"])
def test_any_history_window_and_channels(attention):
    job = job_for(Waves(points=30, history=5, window=2, channels=3, test_curves=1), lr=0.03, epochs=20)
    fitted = AttentionForecaster(width=4, attention=attention).fit(job)
    assert fitted.predict(job.validation)[0].shape == (24, 2, 3)
    assert fitted.history.losses[0].loss[-1] < fitted.history.losses[0].loss[0] / 2
