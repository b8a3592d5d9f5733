"""The recipes that are timed. Every side reads the same settings."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Case:
    variant: str  # in params.yaml
    kind: str  # the peers' function
    replicates: int
    metric: str
    tolerance: float  # the factor within which the sides' scores must agree
    repeats: int = 3
    timed_replicates: int | None = None  # where each is trained alone, so that a few stand for all
    fewer_rows: int = 1  # a divisor of the training and test rows, where the whole recipe takes too long
    plain_replicates: int = 1
    cores: int | None = None
    peers: tuple[str, ...] = ("plain", "jax")
    changed: dict = field(default_factory=dict)  # in the variant
    data: dict | None = None  # in place of the study's


def _ordinary(model: str, task: str, steps: int, batch_size: int = 32, data: dict | None = None, **options) -> Case:
    """A model of benchmarks/ordinary.py, for about as many steps as its plain loop takes in three seconds."""
    symbols = {"images": {"classes": 4}, "tokens": {"classes": 16, "vocabulary": 16}}.get(task, {})
    loss = "cross_entropy" if symbols else "mse"
    training = {"loss": loss, "lr": 0.003, "batch_size": batch_size, "steps": steps}
    return Case(
        "positional_ramp",
        "own_keras" if model.startswith("keras") else "own_module",
        16,
        "log_loss" if symbols else "mse",
        1.3,
        repeats=1,
        cores=1,
        peers=("plain",),
        changed={"model": f"benchmarks/ordinary.py:{model}", "options": options, "training": training},
        data={
            "task": f"benchmarks/ordinary.py:{task}",
            "train_rows": 2000,
            "test_rows": 500,
            **symbols,
            **(data or {}),
        },
    )


_TRANSFORMER = Case("positional_ramp", "transformer", 32, "mse", 1.5, plain_replicates=2)
PUBLISHED = {
    "transformer": _TRANSFORMER,
    "own_module": replace(
        _TRANSFORMER,
        kind="own_module",
        peers=("plain",),
        changed={"model": "examples/starter/model.py:Residual", "options": {}},
    ),
    "attention_2": Case("waves_skew_2", "attention", 32, "relative_error", 2),
    "attention_10": Case("waves_skew_10", "attention", 32, "relative_error", 3),
    "last_digit": Case("digit_categorical", "last_digit", 32, "accuracy", 1.15, plain_replicates=2),
    "lstm": Case("roots_lstm", "lstm", 8, "root_mae", 1.5, repeats=1, timed_replicates=2),
    "lstm_mixed": Case("mixed_lstm", "lstm", 4, "padded_mae", 1.5, repeats=1, timed_replicates=2, fewer_rows=10),
}
ORDINARY = {
    "mlp_32": _ordinary("mlp", "vectors", 8000, width=32),
    "mlp_256": _ordinary("mlp", "vectors", 3000, 64, width=256),
    "gru_16": _ordinary("Recurrent", "series", 2500, kind="GRU", width=16),
    "lstm_128": _ordinary("Recurrent", "series", 500, kind="LSTM", width=128, layers=2),
    "cnn_8": _ordinary("cnn", "images", 2500, width=8),
    "cnn_32": _ordinary("cnn", "images", 400, data={"size": 16, "channels": 3}, width=32),
    "tcn_24": _ordinary("TemporalConvolution", "series", 2000, data={"length": 32}, width=24),
    "gpt_16": _ordinary("GPT", "tokens", 1000, data={"length": 12}, width=16, heads=2, dropout=0.1),
    "gpt_64": _ordinary("GPT", "tokens", 300, data={"length": 32}, width=64, heads=4),
    "gpt_256": _ordinary("GPT", "tokens", 100, 16, width=256, heads=4),
    "state_space_16": _ordinary("SelectiveStateSpace", "tokens", 700, width=16),
    "keras_mlp_64": _ordinary("keras_mlp", "vectors", 1500, width=64),
    "keras_conv_gru_32": _ordinary("keras_conv_gru", "series", 700, width=32),
}
CASES = PUBLISHED | ORDINARY
