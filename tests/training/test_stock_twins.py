"""Given the same weights and batches, the built-in models compute what stock PyTorch does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import batches_of, by_hand, job_for, method_of, start_of
from torch import nn
from torch.testing import assert_close

from benchmarks.stock import StockForecaster, StockTransformer
from nofluke import PositionalEncoding
from nofluke.data.rows import Rows, TaskMetadata
from nofluke.models.mlp import MLP
from nofluke.models.transformer import Transformer
from nofluke.studies.positional.task import Teacher
from nofluke.studies.waves.forecaster import AttentionForecaster
from nofluke.studies.waves.task import Waves

TEACHER = Teacher(train_rows=25, test_rows=7)


def as_stock_transformer(model):
    names = {"embedding.": "", "head.layers.1": "head.2", "head.layers.2": "head.4", "head.layers.0": "head.0"}
    stock = {}
    for name, value in model.state_dict().items():
        old = next((each for each in names if name.startswith(each)), None)
        stock[name.replace(old, names[old]) if old else f"encoder.{name}"] = value
    return stock


def test_transformer_has_the_published_size_and_start():
    job = job_for(TEACHER, replicates=range(200))
    ours = [as_stock_transformer(start_of(Transformer(), job, k)) for k in range(200)]
    stock = [StockTransformer().state_dict() for _ in ours]
    assert sum(each.numel() for each in ours[0].values()) == 781
    assert_close(ours[0]["encoder.layers.0.linear1.weight"], ours[0]["encoder.layers.1.linear1.weight"])
    for name in ours[0]:
        spreads = [torch.stack([each[name] for each in models]).std() for models in (ours, stock)]
        assert_close(*spreads, rtol=0.15, atol=0)


@pytest.mark.parametrize("width", [4, 16])
def test_transformer_adam_steps(width):
    job = job_for(TEACHER, precision="float64", batch_size=10, epochs=3, lr=0.01)
    model = Transformer(width=width, encoding="ramp", dropout=0.0)
    for k, predicted in enumerate(model.fit(job).predict(job.validation)):
        stock = StockTransformer(width=width, dropout=0.0).double()
        stock.load_state_dict(as_stock_transformer(start_of(model, job, k)))
        assert_close(predicted, by_hand(stock, job, k), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("history", "window"), [(3, 1), (4, 2)])
def test_forecaster_adam_steps(history, window):
    task = Waves(points=20, test_curves=1, history=history, window=window)
    job, model = job_for(task, precision="float64", loss="relative", epochs=3), AttentionForecaster(width=3)
    start, stock = start_of(model, job, 1).state_dict(), StockForecaster(3, window=window).double()
    stock.load_state_dict({name.replace("attention.weight", "entries"): each for name, each in start.items()})
    expected = by_hand(stock, job, 1, loss=lambda got, wanted: (got - wanted).norm() / wanted.norm())
    fitted = model.fit(job)
    assert method_of(fitted) == "compiled"
    assert_close(fitted.predict(job.validation)[1], expected)


@pytest.mark.parametrize("compile", [True, False])
def test_keras_adam_on_a_torch_module_is_kerass_adam(compile):
    import keras

    job = job_for(TEACHER, [0], optimizer="keras_adam", eps=0.01, lr=0.05, batch_size=10, epochs=3, compile=compile)
    stock, rows = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)]), job.train[0]
    stock.set_weights([each.detach().numpy().T for each in start_of(MLP(hidden=[]), job).parameters()])
    stock.compile(keras.optimizers.Adam(0.05, epsilon=0.01), "mse")
    for batch in batches_of(job, 0, 3):
        stock.train_on_batch(rows.inputs[batch], rows.targets[batch])
    fitted = MLP(hidden=[]).fit(job)
    assert (method_of(fitted) == "compiled") == compile
    assert_close(fitted.weights[0]["layers.0.weight"].T, stock.get_weights()[0])


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
@pytest.mark.parametrize(
    ("training", "stock_optimizer"),
    [
        ({"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}, torch.optim.SGD),
        ({"optimizer": "adam", "betas": [0.8, 0.99], "eps": 1e-3, "weight_decay": 0.1}, torch.optim.Adam),
        ({"optimizer": "adamw", "weight_decay": 0.5}, torch.optim.AdamW),
    ],
)
def test_optimizers_with_clipping_a_schedule_and_unequal_rows(training, stock_optimizer, schedule):
    job = job_for(TEACHER, precision="float64", batch_size=10, epochs=4, lr=0.05, clip=0.2, **training)
    job = replace(job, training=job.training.model_copy(update={"schedule": schedule, "warmup": 0.25}))
    job.train[1] = job.train[1].take(np.arange(13))
    model = MLP(hidden=[8], activation="tanh")
    predicted = model.fit(job).predict(job.validation)
    for k, steps in enumerate([12, 8]):
        stock, warm = start_of(model, job, k), steps // 4
        optimizer = stock_optimizer(
            stock.parameters(), 0.05, **{key: training[key] for key in training if key != "optimizer"}
        )
        schedules = torch.optim.lr_scheduler
        parts = [
            schedules.LinearLR(optimizer, 1 / warm, 1, warm - 1),
            schedules.CosineAnnealingLR(optimizer, steps - warm)
            if schedule == "cosine"
            else schedules.LinearLR(optimizer, 1, 0, steps - warm),
        ]
        rates = schedules.SequentialLR(optimizer, parts, [warm])

        def clip(stock=stock):
            nn.utils.clip_grad_norm_(stock.parameters(), 0.2)

        assert_close(predicted[k], by_hand(stock, job, k, optimizer, after_backward=clip, after_step=rates.step))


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
    job = replace(job_for(TEACHER, [0]), metadata=TaskMetadata(labels=list(range(5)), vocabulary=5), train=[rows])
    model = start_of(Transformer(width=width, layers=1, head=[], encoding="none", **options), job).eval()
    model.positions = positions
    return model, torch.tensor(tokens), torch.tensor(rows.mask)


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("causal", [False, True])
def test_tokens_with_padding_a_causal_mask_and_a_bias(causal, width):
    model, tokens, mask = token_model(Distance(), width, causal=causal)
    ours, stock = model, nn.TransformerEncoderLayer(width, 2, 10, 0.0, batch_first=True)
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
    model, inputs = start_of(Transformer(encoding="row_indexed", dropout=0.0), job).eval(), torch.rand(5, 6)
    model.position_dropout.p = 0.0
    alone = torch.cat([model(row[None]) for row in inputs])
    assert_close(model(inputs), alone)
    in_training = model.train()(inputs)
    assert_close(in_training[0], alone[0])
    assert not torch.isclose(in_training[1:], alone[1:]).any()
