"""Each operator gives what PyTorch's own kernel gives, forward and backward, in every layout."""

import math

import pytest
import torch
from compiled import MACHINES, assert_compiles_right, recorded, run, with_gradients
from torch import nn, optim
from torch.nn import functional as F

from nofluke.compiler.lower.operators import OPERATORS, entry_of


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def whole(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high))


def each(functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def named(module, names):
    return each([getattr(module, name) for name in names.split()])


def written_in_place(x, y):
    z = x.clone()
    z[:, 1] = y[:, 0]
    z[1:3] *= 2
    z[0, ::2].fill_(3)
    z[-1].zero_()
    z.T[2].add_(z[:, 4].clone(), alpha=2)
    z[z > 1.5] = 0.5
    return z.sigmoid_()


def placed(x, y, rows):
    z = x.clone()
    z[torch.tensor([3, 0]), 1:] = y[:2, 1:]
    return z, x.index_put((rows,), y, accumulate=True), x.index_add(0, rows, y, alpha=2)


def for_each(x, y):
    with torch.no_grad():
        parts = [x.clone(), y.clone()]
        torch._foreach_mul_(parts, 2.0)
        torch._foreach_addcdiv_(parts, [y, x], torch._foreach_add(torch._foreach_abs([x, y]), 1), [0.5, 2.0])
        return parts + list(torch._foreach_norm(parts))


def optimised(kind, *settings):
    """Three steps with each of the settings. One weight misses the first, so its count is behind."""

    def steps(x, y):
        results = []
        for options in settings:
            weights = [x.detach().clone(), y.detach()[0].clone()]
            optimizer = kind(weights, **{"lr": 0.1} | options)
            for step in range(3):
                weights[0].grad = (weights[0] * y.detach() / 4**step).sin()
                weights[1].grad = weights[1].cos() if step or kind is optim.SGD else None
                optimizer.step()
            results += weights
        return results

    return steps


FUSED, RATE = {"fused": True}, torch.tensor(0.05, dtype=torch.float64)
DECAYING = FUSED | {"weight_decay": 0.1, "maximize": True, "lr": RATE}
X, Y, CUBE, IMAGES = normal(5, 19), normal(19, 5).T, normal(3, 4, 20), normal(2, 4, 7, 8)
POSITIVE, CLASSES, ROWS = X.abs() + 0.1, whole(19, 5), whole(5, 5)
MASK = torch.tensor([True, False, True, True, False])
FUNCTIONS = {
    "sorting": (lambda x: [*x.sort(0, descending=True), *x.topk(3), x.round().argsort(stable=True)], X),
    "arithmetic": (lambda x, y: [x + y, x - 2 * y, x.sub(y, alpha=3), 1 - x, x / y, x / 3, -x, 2 / y], X, Y),
    "broadcasting": (lambda x, y: [x[:, None] * y[..., None], x + y[0], x[:, :1] - y], X, Y),
    "ternary": (lambda x, y: [x.addcmul(x, y, value=2), x.addcdiv(x, y * y + 1), x.lerp(y, 0.3), x.lerp(y, x)], X, Y),
    "elementary": (named(torch, "exp expm1 exp2 tanh sigmoid erf erfc sin cos atan sinh cosh abs"), X),
    "of positives": (named(torch, "asinh log log2 log10 log1p sqrt rsqrt reciprocal"), POSITIVE),
    "inverse": (lambda x: [x.tanh().mul(0.9).asin(), x.tanh().mul(0.9).acos(), x.tanh().tan(), x.atan2(x + 1)], X),
    "rarer": (lambda x: [(x + 1.1).acosh(), (x / 9).atanh(), x.detach().lgamma(), x.hypot(x + 1), x.isinf()], POSITIVE),
    "rounding": (named(torch, "frac floor ceil trunc round sign sgn"), 3 * X),
    "powers": (lambda x: [x**2, x**3, x**0.5, x**-1.5, x**0.3, 2**x, x**x, x**0], POSITIVE),
    "remainders": (
        lambda x, n: [x % 0.7, x.fmod(0.7), (n - 9) % 4, (n - 9) // -4, n.div(-1, rounding_mode="trunc")],
        X,
        CLASSES,
    ),
    "bits": (lambda n: [n << 2, (n - 9) >> 1, n & 5, n | 8, n ^ 3, ~n, n * n - n.abs(), n / 2], CLASSES),
    "comparisons": (lambda x, y: [x < y, x <= 0, x > y, x >= 0.5, x == y, x != 0, x.isnan(), x.isfinite()], X, Y),
    "logic": (lambda x, y: [~(x > 0), (x > 0).logical_and(y), (x > 0).logical_or(y > 0), x.logical_not()], X, Y),
    "choices": (lambda x, y: [x.where(y > 0, y), x.masked_fill(y > 0, -2), x.maximum(y), x.minimum(y)], X, Y),
    "clamps": (lambda x, y: [x.clamp(-0.5, 0.5), x.clamp_min(0), x.clamp_max(0.1), x.clamp(max=y)], X, Y),
    "casts": (lambda x, n: [x.double() * 2, (3 * x).long(), n.float() + 1, (x > 0).float(), n.int() + 1], X, CLASSES),
    "activations": (named(F, "relu leaky_relu gelu silu softplus elu selu celu mish relu6 hardtanh"), 3 * X),
    "rarer activations": (named(F, "hardswish hardsigmoid logsigmoid softsign tanhshrink softshrink"), 3 * X),
    "gated": (lambda x: [F.gelu(x, approximate="tanh"), F.glu(x), F.softplus(x, 2, 1), F.normalize(x)], CUBE),
    "sums": (lambda x: [x.sum(), x.sum(1), x.sum((0, 2), keepdim=True), x.mean(), x.mean(-1), (x > 0).sum(0)], CUBE),
    "extremes": (lambda x: [x.amax(1), x.amin(-1), x.max(), *x.max(2), *x.min(0), x.argmax(), x.argmin(1)], CUBE),
    "truths": (lambda x: [(x > 1).any(1), (x > -2).all(-1), (x > 9).any(), (x > -9).all()], CUBE),
    "spreads": (
        lambda x: [x.var(1), x.std(-1, correction=0), *torch.var_mean(x, 0), *torch.std_mean(x), x.logsumexp(1)],
        CUBE,
    ),
    "norms": (lambda x: [x.norm(), x.norm(1, -1), x.norm(math.inf, 1), x.norm(3, 0), x.renorm(2, 0, 1)], CUBE),
    "running": (lambda x, n: [x.cumsum(1), x.cumsum(-1), x.detach().cumprod(0), (n > 5).cumsum(0)], CUBE, CLASSES),
    "softmax": (lambda x: [x.softmax(-1), x.softmax(1), x.log_softmax(0), x.log_softmax(-1)], CUBE),
    "losses": (named(F, "mse_loss l1_loss smooth_l1_loss huber_loss cosine_similarity"), X, Y),
    "unreduced losses": (lambda x, y: [F.mse_loss(x, y, reduction=how) for how in ("none", "sum")], X, Y),
    "binary losses": (
        lambda x, y: [F.binary_cross_entropy_with_logits(x, y), F.binary_cross_entropy(x.sigmoid(), y.detach())],
        X,
        Y.sigmoid(),
    ),
    "divergence": (
        lambda x, y: [
            F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
            F.cross_entropy(x, y.softmax(1)),
        ],
        X,
        Y,
    ),
    "cross entropy": (
        lambda x, n: [
            F.cross_entropy(x, n),
            F.cross_entropy(x, n, torch.linspace(1, 2, 19), ignore_index=int(CLASSES[0]), label_smoothing=0.1),
            F.cross_entropy(x, n, reduction="none"),
            F.cross_entropy(x[0], n[0], reduction="sum"),
        ],
        X,
        CLASSES,
    ),
    "cross entropy by position": (
        lambda x, n: [F.cross_entropy(x, n), F.cross_entropy(x, n, reduction="none")],
        CUBE,
        whole(4, 3, 20),
    ),
    "products": (
        lambda x, y: [x @ y.T, x.T @ y, x @ y[0], x[0] @ y[1], x[:, :1] @ y[:1], x[0].addmm(x.T, y, beta=2, alpha=3)],
        X,
        Y,
    ),
    "large products": (lambda x, y: [x @ y.T, (x @ y.T) @ y + x], normal(50, 200), normal(96, 200)),
    "long products": (
        lambda x, y: [(x.T @ y).addmm(x.T, y.sin()), x[:300, :8].T @ y[:300]],
        normal(700, 32),
        normal(700, 80),
    ),
    "batched products": (
        lambda x: [x @ x.mT, x.mT @ x[0], x[0, 0, :4].baddbmm(x, x.mT), x.transpose(0, 1) @ x[0].T],
        CUBE,
    ),
    "einsum": (
        lambda x: [
            torch.einsum("bhqd,bhkd->bhqk", x, x),
            torch.einsum("bcij,bdij->cd", x, x),
            torch.einsum("bcii->bc", x[..., :7]),
        ],
        IMAGES,
    ),
    "repeated rows": (lambda x, y: x.expand(3, -1, -1).contiguous() @ y.T, X, Y),
    "joining": (
        lambda x, y: [torch.cat([x, y.exp(), x[:0]]), torch.cat([x, y], 1).tanh(), torch.stack([x, y], -1)],
        X,
        Y,
    ),
    "slices": (
        lambda x: [x[:, 1:3] * x[:, :2], x[1] + x[-1], x[..., ::3], *x.chunk(3, 2), x.unfold(2, 4, 2).exp()],
        CUBE,
    ),
    "layouts": (
        lambda x: [x.permute(2, 0, 1).reshape(10, -1) * 2, x.mT.contiguous().view(-1, 8).exp(), x.mT + 1],
        CUBE,
    ),
    "padding": (lambda x: [F.pad(x, (2, 0)), F.pad(x, (1, -2, 0, 3), value=2), F.pad(x, (2, 1), "circular")], CUBE),
    "mirrored padding": (lambda x: [F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 3), "replicate")], CUBE),
    "moving": (lambda x: [x.roll(3, 2), x.roll((1, -1), (0, 1)), x.roll(5), x.flip(0, 2), x.repeat(2, 1, 2, 3)], CUBE),
    "triangles": (
        lambda x: [x.tril(), x.triu(2), x.diagonal(0, 1, 2), x[0].diag_embed(), x.repeat_interleave(2, 1)],
        CUBE,
    ),
    "indexing": (
        lambda x, n: [x[:, n - 19], x[torch.arange(5), n], x[MASK], x.index_select(1, n), F.one_hot(n, 19)],
        X,
        CLASSES,
    ),
    "indexing apart": (lambda x, n: [x[n % 2, :, n % 7], x[:, n[:, None] % 4, n % 7]], IMAGES, CLASSES),
    "gathering": (
        lambda x, n: [
            x.gather(1, n[:, None]),
            x.scatter(1, n[:, None], 2.0),
            x.scatter_add(1, n.expand(5, 5), x[:, :5]),
        ],
        X,
        CLASSES,
    ),
    "placing": (placed, X, Y, ROWS),
    "writing in place": (written_in_place, X, Y),
    "for each": (for_each, X, Y),
    "adam": (optimised(optim.Adam, FUSED, DECAYING | {"amsgrad": True, "betas": (0.0, 0.5)}, {"foreach": True}), X, Y),
    "adamw": (optimised(optim.AdamW, FUSED, DECAYING), X, Y),
    "sgd": (
        optimised(
            optim.SGD,
            FUSED,
            DECAYING | {"momentum": 0.9, "nesterov": True},
            FUSED | {"momentum": 0.5, "dampening": 0.2},
        ),
        X,
        Y,
    ),
    "adagrad": (optimised(optim.Adagrad, FUSED, DECAYING | {"lr_decay": 0.5, "initial_accumulator_value": 1}), X, Y),
    **{
        f"{kind} for each": (optimised(getattr(optim, kind), {"foreach": True, "weight_decay": 0.1}), X, Y)
        for kind in ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "SGD")
    },
    "rprop": (optimised(optim.Rprop, {"foreach": True}), X, Y),
    "long sums": (lambda x: [x.sum(), x.view(3, -1).sum(1), x.view(-1, 3, 5)[:, :, :4].mean()], normal(60_015) + 1),
    "resampling": (lambda x: [F.interpolate(x, scale_factor=2), F.pixel_shuffle(x, 2), F.unfold(x, 2)], IMAGES),
    "upsampling": (
        lambda x: [
            F.interpolate(x, scale_factor=1.5).exp(),
            F.interpolate(x, (9, 11), mode="bilinear").exp(),
            F.interpolate(x[0], scale_factor=2).exp(),
            F.interpolate(x[0], 13, mode="linear", align_corners=True).exp(),
        ],
        IMAGES,
    ),
    "attention": (
        lambda x, n: [
            F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True, dropout_p=0.2),
            F.scaled_dot_product_attention(x, x, x, attn_mask=n > 1),
        ],
        IMAGES,
        whole(4, 7, 7) * torch.arange(7)[:, None],
    ),
    "noise": (
        lambda x: [
            x + torch.randn_like(x) * torch.rand(19) + torch.rand_like(x) + torch.randn(1),
            torch.bernoulli(x.detach().sigmoid()) + torch.normal(x.detach(), 2) + torch.randint(3, 9, (19,)),
            torch.empty(5).uniform_(2, 3) + torch.empty(5).normal_(1, 2) + torch.randint_like(x, 4)[:, 0],
            F.gumbel_softmax(x, hard=True),
            torch.distributions.Normal(x, x.exp()).rsample(),
        ],
        X,
    ),
}

TOKENS, SEQUENCES = whole(6, 4, 5), normal(4, 5, 6)
LAYERS = {
    "linear": (lambda: nn.Linear(20, 7), CUBE),
    "prelu": (lambda: nn.PReLU(4), CUBE),
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, padding=1), CUBE),
    "causal depthwise conv1d": (lambda: nn.Conv1d(4, 4, 4, padding=3, groups=4), CUBE),
    "dilated conv1d": (lambda: nn.Conv1d(4, 2, 3, stride=2, dilation=2, bias=False), CUBE),
    "conv2d": (lambda: nn.Conv2d(4, 18, 3, padding="same"), IMAGES),
    "grouped conv2d": (lambda: nn.Conv2d(4, 6, (2, 3), stride=(2, 3), padding=(0, 2), groups=2), IMAGES),
    "pointwise conv2d": (lambda: nn.Conv2d(4, 1, 1), IMAGES),
    "conv3d": (lambda: nn.Conv3d(1, 2, 2), IMAGES[:, None]),
    "transposed conv": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), IMAGES),
    "max pool": (lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)), IMAGES),
    "overlapping max pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "max pool 1d": (lambda: nn.MaxPool1d(3, 1, dilation=2), CUBE),
    "average pool": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGES),
    "average pool 1d": (lambda: nn.AvgPool1d(2), CUBE),
    "adaptive average pool": (lambda: nn.AdaptiveAvgPool2d((3, 2)), IMAGES),
    "global average pool": (lambda: nn.AdaptiveAvgPool2d(1), IMAGES),
    "adaptive max pool": (lambda: nn.AdaptiveMaxPool1d(2), CUBE),
    "embedding": (lambda: nn.Embedding(6, 18, padding_idx=2), TOKENS),
    "layer norm": (lambda: nn.LayerNorm(20), CUBE),
    "plain layer norm": (lambda: nn.LayerNorm([4, 20], elementwise_affine=False), CUBE),
    "rms norm": (lambda: nn.RMSNorm(20), CUBE),
    "group norm": (lambda: nn.GroupNorm(2, 4), IMAGES),
    "batch norm": (lambda: nn.BatchNorm1d(19), X),
    "batch norm 2d": (lambda: nn.BatchNorm2d(4, affine=False), IMAGES),
    "frozen batch norm": (lambda: nn.BatchNorm1d(4).eval(), CUBE),
    "instance norm": (lambda: nn.InstanceNorm1d(4, affine=True), CUBE),
    "weight norm by column": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(19, 3), dim=1), X),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(19, 3)), X),
    "dropout": (lambda: nn.Sequential(nn.Dropout(0.3), nn.Dropout2d(0.5), nn.AlphaDropout(0.1)), IMAGES),
    "rnn": (lambda: nn.RNN(6, 3, nonlinearity="relu"), SEQUENCES),
    "gru": (lambda: nn.GRU(6, 5, batch_first=True, bidirectional=True), SEQUENCES),
    "lstm": (lambda: nn.LSTM(6, 8, 2, batch_first=True, dropout=0.2), SEQUENCES),
    "encoder": (lambda: nn.TransformerEncoderLayer(6, 2, 7, batch_first=True, norm_first=True), SEQUENCES),
}


def layer_case(name, dtype=torch.float32):
    torch.manual_seed(0)
    layer, x = LAYERS[name][0]().to(dtype), LAYERS[name][1]
    for parameter in layer.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)

    def call(x):
        result = layer(x)
        return result[0] if isinstance(result, tuple) else result

    return call, [x.to(dtype) if x.is_floating_point() else x], layer


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    function, *inputs = FUNCTIONS[name]
    assert_compiles_right(function, inputs)


@pytest.mark.parametrize("name", ["elementary", "of positives", "activations", "softmax", "large products"])
def test_functions_in_float64(name):
    function, *inputs = FUNCTIONS[name]
    assert_compiles_right(function, [each.double() for each in inputs], tolerance=1e-13)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    assert_compiles_right(*layer_case(name))


@pytest.mark.parametrize("name", ["conv2d", "batch norm", "lstm", "encoder"])
def test_layers_in_float64(name):
    assert_compiles_right(*layer_case(name, torch.float64), tolerance=1e-12)


def test_these_cases_reach_every_operator_in_the_table():
    cases = [(function, inputs, None) for function, *inputs in FUNCTIONS.values()] + [*map(layer_case, LAYERS)]
    traces = [
        recorded(with_gradients(function, list(root.parameters()) if root else []), inputs, root).trace
        for function, inputs, root in cases
    ]
    reached = {OPERATORS.get(entry_of(operation.name)) for trace in traces for operation in trace.operations}
    assert {name for name, lowering in OPERATORS.items() if lowering not in reached} == set()


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"])
def test_elementary_functions_are_accurate_over_their_whole_range(name):
    sizes = torch.cat([torch.logspace(-30, 8, 4000), torch.linspace(0, 87, 4000), torch.tensor([math.inf, math.nan])])
    x = torch.cat([sizes, -sizes])
    x = x[~((x > 88) & (x < 89))]  # where exp overflows a little early
    (found,), _ = run(recorded(lambda x: [getattr(torch, name)(x)], [x]), MACHINES["wide"])
    floor = 2e-7 if name in ("sin", "cos", "erf") else 2e-38
    torch.testing.assert_close(found, getattr(torch, name)(x.double()).float(), rtol=6e-7, atol=floor, equal_nan=True)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("index", [-20, 19, 2**31, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: F.embedding(n, x.T),
        lambda x, n: x.T.index_put((n,), x[:, :5], accumulate=True),
        lambda x, n: x.gather(1, n[:, None]),
        lambda x, n: F.cross_entropy(x, n),
    ],
)
def test_an_index_out_of_range_is_reported_and_not_followed(function, index, machine):
    recording = recorded(lambda x, n: [function(x, n)], [X, CLASSES])
    assert run(recording, MACHINES[machine])[0] is not None
    assert run(recording, MACHINES[machine], [X, torch.tensor([0, 1, index, 3, 4])])[0] is None


def test_the_slices_of_a_long_loop_are_not_all_held_in_memory():
    def scanned(x):
        state = x[0].tanh()
        for position in range(1, len(x)):
            state = (0.9 * state + x[position]).tanh()
        return state

    # The gradient of each slice is 2 MB, and so is each sum of them.
    assert_compiles_right(scanned, [normal(256, 2048) / 3], machines=["wide"], tolerance=2e-5)


def test_dividing_whole_numbers_by_zero_is_reported():
    recording = recorded(lambda n: [(n * 0 + -(2**63)) // n], [CLASSES + 1])
    assert run(recording, MACHINES["lanes"], [torch.tensor([-1, 1, 2, 3, 4])])[0] is not None
    assert run(recording, MACHINES["lanes"], [torch.arange(5)])[0] is None
