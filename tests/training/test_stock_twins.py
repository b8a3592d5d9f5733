"""Given the same weights and batches, the stacked trainer computes what stock PyTorch does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import batches_of, job_for
from torch import nn
from torch.testing import assert_close

from benchmarks.stock import StockForecaster, StockTransformer
from nofluke import PositionalEncoding
from nofluke.models.attention_forecaster import AttentionForecaster
from nofluke.models.mlp import MLP
from nofluke.models.transformer import Transformer
from nofluke.rows import Problem, Rows
from nofluke.tasks.teacher import Teacher
from nofluke.tasks.waves import Waves
from nofluke.training.batches import Pool

TEACHER = Teacher(train_rows=25, test_rows=7)


def as_stock_transformer(weights):
    renamed = {"weight": weights["embedding.weight"].T, "bias": weights["embedding.bias"].T}
    renamed |= {f"encoder.{name}": value for name, value in weights.items() if name.startswith("layers.")}
    renamed |= {
        f"head.{2 * n}.{part}": weights[f"head.layers.{n}.{part}"] for n in range(3) for part in ("weight", "bias")
    }
    # nofluke flattens by feature and then position, and the stock model the other way round.
    renamed["head.0.weight"] = renamed["head.0.weight"].reshape(10, -1, 6).swapaxes(1, 2).reshape(10, -1)
    return {name: torch.as_tensor(value) for name, value in renamed.items()}


def stock_mlp(weights):
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1), nn.Flatten(0)).double()
    model.load_state_dict({f"{2 * int(name[7])}.{name[9:]}": torch.tensor(value) for name, value in weights.items()})
    return model


def train_stock(model, optimizer, job, place, loss=nn.functional.mse_loss, after_backward=None, after_step=None):
    rows = job.train[place]
    for batch in batches_of(job, place, job.training.epochs):
        optimizer.zero_grad()
        loss(model(torch.tensor(rows.inputs[batch]).double()), torch.tensor(rows.targets[batch]).double()).backward()
        for action in (after_backward, optimizer.step, after_step):
            if action:
                action()
    return model(torch.tensor(job.validation[place].inputs).double()).detach().numpy()


@pytest.mark.parametrize(("width", "heads"), [(4, 2), (16, 2)])
def test_transformer_outputs_and_gradients(width, heads):
    job = job_for(TEACHER, precision="float64")
    stack = Transformer(width=width, heads=heads, encoding="ramp").stack(job)
    stack.flat += 0.1 * torch.randn_like(stack.flat)  # or the two layers would be alike
    batch = Pool(job.train, job.problem, stack.flat).take(np.tile(np.arange(9), (2, 1)))
    flat = stack.flat.clone().requires_grad_()
    outputs = stack.outputs(stack.split(flat), batch)
    outputs.square().sum().backward()
    for k in range(2):
        stock = StockTransformer(width=width, heads=heads, dropout=0.0).double()
        stock.load_state_dict(as_stock_transformer(stack.weights()[k]))
        expected = stock(batch.inputs[k])
        expected.square().sum().backward()
        assert_close(outputs[k], expected)
        gradients = as_stock_transformer({name: each[k] for name, each in stack.split(flat.grad).items()})
        assert_close(gradients, {name: each.grad for name, each in stock.named_parameters()})


def test_transformer_has_the_published_size_and_start():
    stack = Transformer().stack(job_for(TEACHER, replicates=range(200)))
    ours = [as_stock_transformer(each) for each in stack.weights()]
    stock = [StockTransformer().state_dict() for _ in ours]
    assert stack.flat.shape[1] == 781
    assert_close(ours[0]["encoder.layers.0.linear1.weight"], ours[0]["encoder.layers.1.linear1.weight"])
    for name in ours[0]:
        spreads = [torch.stack([each[name] for each in models]).std() for models in (ours, stock)]
        assert_close(*spreads, rtol=0.15, atol=0)


def test_transformer_adam_steps():
    job = job_for(TEACHER, precision="float64", batch_size=10, epochs=3, lr=0.01)
    model = Transformer(encoding="ramp", dropout=0.0)
    predicted = model.fit(job).predict(job.validation)
    for k, start in enumerate(model.stack(job).weights()):
        stock = StockTransformer(dropout=0.0).double()
        stock.load_state_dict(as_stock_transformer(start))
        assert_close(
            predicted[k], train_stock(stock, torch.optim.Adam(stock.parameters(), 0.01), job, k), atol=1e-6, rtol=0
        )


def test_forecaster_adam_steps():
    job = job_for(Waves(points=20, test_curves=1, history=4, window=2), precision="float64", loss="relative", epochs=3)
    model = AttentionForecaster(width=3)
    start, stock = model.stack(job).weights()[1], StockForecaster(3, window=2).double()
    stock.load_state_dict(
        {name.replace("attention.weight", "entries"): torch.tensor(each) for name, each in start.items()}
    )
    optimizer = torch.optim.Adam(stock.parameters())
    expected = train_stock(stock, optimizer, job, 1, lambda got, wanted: (got - wanted).norm() / wanted.norm())
    assert_close(model.fit(job).predict(job.validation)[1], expected)


@pytest.mark.parametrize(
    ("training", "stock_optimizer"),
    [
        ({"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}, torch.optim.SGD),
        ({"optimizer": "adam", "betas": [0.8, 0.99], "eps": 1e-3, "weight_decay": 0.1}, torch.optim.Adam),
        ({"optimizer": "adamw", "weight_decay": 0.5}, torch.optim.AdamW),
    ],
)
def test_optimizers_with_clipping_a_schedule_and_unequal_rows(training, stock_optimizer):
    job = job_for(TEACHER, precision="float64", batch_size=10, epochs=4, lr=0.05, clip=0.2, **training)
    job = replace(job, training=job.training.model_copy(update={"schedule": "cosine", "warmup": 0.25}))
    job.train[1] = job.train[1].take(np.arange(13))
    model = MLP(hidden=[8], activation="tanh")
    predicted = model.fit(job).predict(job.validation)
    for k, steps in enumerate([12, 8]):
        stock, warm = stock_mlp(model.stack(job).weights()[k]), steps // 4
        optimizer = stock_optimizer(
            stock.parameters(), 0.05, **{key: training[key] for key in training if key != "optimizer"}
        )
        schedules = torch.optim.lr_scheduler
        parts = [
            schedules.LinearLR(optimizer, 1 / warm, 1, warm - 1),
            schedules.CosineAnnealingLR(optimizer, steps - warm),
        ]
        schedule = schedules.SequentialLR(optimizer, parts, [warm])

        def clip(stock=stock):
            nn.utils.clip_grad_norm_(stock.parameters(), 0.2)

        assert_close(predicted[k], train_stock(stock, optimizer, job, k, after_backward=clip, after_step=schedule.step))


class Distance(PositionalEncoding):
    def bias(self, length, heads):
        return (
            -(torch.arange(length)[:, None] - 2 * torch.arange(length)).abs()
            * torch.arange(1, heads + 1)[:, None, None]
            / 8
        )


class Turning(PositionalEncoding):
    def angles(self, length, head_width):
        return torch.arange(length)[:, None] * torch.linspace(1, 0.1, head_width // 2)


def token_model(positions, width, **options):
    tokens = np.random.default_rng(0).integers(5, size=(4, 7))
    rows = Rows(tokens, tokens, np.arange(7) < np.array([[7], [5], [3], [6]]))
    job = replace(job_for(TEACHER, [0]), problem=Problem(labels=list(range(5)), vocabulary=5), train=[rows])
    model = Transformer(width=width, layers=1, head=[], encoding="none", **options).stack(job).ordinary_model()
    model.network.positions = positions
    return model, torch.tensor(tokens), torch.tensor(rows.mask)


@pytest.mark.parametrize("width", [8, 16])  # narrow and wide heads are laid out differently
@pytest.mark.parametrize("causal", [False, True])
def test_tokens_with_padding_a_causal_mask_and_a_bias(causal, width):
    model, tokens, mask = token_model(Distance(), width, causal=causal)
    ours, stock = model.network, nn.TransformerEncoderLayer(width, 2, 10, 0.0, batch_first=True)
    stock.load_state_dict(ours.layers[0].state_dict())
    bias = Distance().bias(7, 2) + (nn.Transformer.generate_square_subsequent_mask(7) if causal else 0)
    hidden = stock(ours.embedding.weight[tokens], bias.repeat(4, 1, 1), torch.where(mask, 0, -torch.inf))
    expected = nn.functional.linear(hidden, ours.head.layers[0].weight, ours.head.layers[0].bias)
    assert_close(model(tokens, mask)[mask], expected[mask])


@pytest.mark.parametrize("width", [8, 16])
def test_rotary_encoding_sees_only_relative_positions(width):
    model, tokens, _ = token_model(Turning(), width)
    shifted = torch.cat([tokens[:, :3], tokens], dim=1)
    assert_close(model(shifted, (torch.arange(10) >= 3).expand(4, -1))[:, 3:], model(tokens), atol=1e-5, rtol=0)
    assert not torch.allclose(model(tokens.flip(1)).flip(1), model(tokens), atol=1e-3)


def test_row_indexed_predicts_every_row_at_place_zero():
    job = job_for(TEACHER, [0])
    model, inputs = Transformer(encoding="row_indexed", dropout=0.0).stack(job).ordinary_model(), torch.rand(5, 6)
    model.network.positions.dropout = 0.0
    alone = torch.cat([model(row[None]) for row in inputs])
    assert_close(model(inputs), alone)
    in_training = model.train()(inputs)
    assert_close(in_training[0], alone[0])
    assert not torch.isclose(in_training[1:], alone[1:]).any()
