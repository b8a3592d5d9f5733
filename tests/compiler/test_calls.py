"""An operator that has no lowering is called from the compiled step, for each replicate."""

import pytest
import torch
from compiled import MACHINES, assert_compiles_right, recorded, run
from torch import distributions as D
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.machine import Operands, State, Stretch
from nofluke.compiler.program import program_of

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
PLACES = torch.tensor([0, 2, 2, 1, 0, 2]).expand(4, 6)
NEIGHBOURS = (X[:, :4] > 0).float()


def flash_attention(x):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(x[None, None], x[None, None].sin(), x[None, None], is_causal=True)


def gram(x):
    return x @ x.T + torch.eye(len(x))


CALLED = {
    "fourier": lambda x: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x.tanh()).conj()),
    "complex": lambda x: (torch.complex(x, x.cos()) @ torch.polar(x.exp(), x).mH).exp().abs(),
    "special functions": lambda x: [x.exp().lgamma(), x.exp().digamma(), x.tanh().mul(0.9).erfinv()],
    "scatter_reduce": lambda x: [x.scatter_reduce(1, PLACES, x.sin(), how) for how in ("amax", "mean")],
    "linear algebra": lambda x: [torch.linalg.solve(gram(x), x), gram(x).logdet(), torch.linalg.svdvals(x)],
    "sparse products": lambda x: [torch.sparse.mm(NEIGHBOURS.to_sparse(), x), NEIGHBOURS.to_sparse_csr() @ x],
    "bfloat16": lambda x: (x.bfloat16() @ x.bfloat16().T * 3).float(),
    "running extremes": lambda x: [*x.cummax(1), x.logcumsumexp(0), torch.cdist(x, x.sin()), x.median()],
    "flash attention": flash_attention,
    "places in a narrow storage": lambda x: (x * 9).char().as_strided_scatter(x[0].char(), [6], [2], 0),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", CALLED)
def test_called_operators(name):
    assert_compiles_right(CALLED[name], [X])


DISTRIBUTIONS = {
    "Bernoulli": lambda x: D.Bernoulli(logits=x),
    "Beta": lambda x: D.Beta(x.exp(), 2),
    "Binomial": lambda x: D.Binomial(5, logits=x),
    "Categorical": lambda x: D.Categorical(logits=x),
    "ContinuousBernoulli": lambda x: D.ContinuousBernoulli(logits=x + 5),
    "Dirichlet": lambda x: D.Dirichlet(x.exp() + 1),
    "Exponential": lambda x: D.Exponential(x.exp()),
    "Gamma": lambda x: D.Gamma(x.exp() + 1, 2),
    "Geometric": lambda x: D.Geometric(logits=x),
    "Laplace": lambda x: D.Laplace(x, x.exp()),
    "LogNormal": lambda x: D.LogNormal(x, 0.5),
    "MixtureSameFamily": lambda x: D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(x, x.exp())),
    "Multinomial": lambda x: D.Multinomial(3, logits=x),
    "MultivariateNormal": lambda x: D.MultivariateNormal(x[:, 0], gram(x)),
    "NegativeBinomial": lambda x: D.NegativeBinomial(3, logits=x),
    "OneHotCategoricalStraightThrough": lambda x: D.OneHotCategoricalStraightThrough(logits=x),
    "Poisson": lambda x: D.Poisson(x.exp()),
    "RelaxedOneHotCategorical": lambda x: D.RelaxedOneHotCategorical(torch.tensor(2.0), logits=x),
    "StudentT": lambda x: D.StudentT(x.exp() + 2, x),
    "Uniform": lambda x: D.Uniform(x, x + 2),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_sample_its_density_and_their_gradients(name):
    def sampled(x):
        distribution = DISTRIBUTIONS[name](x)
        sample = distribution.rsample() if distribution.has_rsample else distribution.sample()
        return sample, distribution.log_prob(sample.detach())

    assert_compiles_right(sampled, [X], tolerance=2e-5)


@pytest.mark.parametrize("machine", MACHINES)
def test_each_replicate_and_step_is_called_on_its_own_values(machine):
    recording = recorded(lambda x: [torch.linalg.inv(gram(x)) * 2], [X])
    inputs = torch.randn(5, 3, *X.shape, generator=torch.Generator().manual_seed(1))
    replicates = [Operands(State([]), [recording.key.repeat(3), steps]) for steps in inputs]
    outcomes = MACHINES[machine](program_of(recording.trace)).run([Stretch(0, 3)], replicates)
    found = torch.stack([torch.tensor(outcome.outputs[0]) for outcome in outcomes])
    torch.testing.assert_close(found, torch.linalg.inv(inputs @ inputs.mT + torch.eye(4)) * 2)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_call_that_raises_an_error_leaves_the_step_to_pytorch(machine):
    recording = recorded(lambda x: [torch.linalg.cholesky(x)], [gram(X)])
    assert run(recording, MACHINES[machine])[0] is not None
    assert run(recording, MACHINES[machine], [-gram(X)])[0] is None


@pytest.mark.parametrize("function", [lambda x: x[x > 0], torch.nonzero, torch.unique])
def test_a_shape_that_depends_on_the_data_is_refused(function):
    with pytest.raises(CannotCompile, match="shape depends on the data"):
        program_of(recorded(lambda x: [function(x).sum()], [X]).trace)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("function", [lambda x: x.exp().resize_(30)[:24], lambda x: torch.exp(x, out=x.sum(0))])
def test_enlarging_a_tensor_in_place_is_refused(function):
    with pytest.raises(CannotCompile, match="enlarges a tensor"):
        recorded(lambda x: [function(x)], [X])
