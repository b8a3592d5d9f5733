"""The recipes that are timed. Each is a variant in params.yaml, so every side reads the same settings."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Case:
    variant: str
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
    keras_backend: str = "jax"  # of the plain peer
    changed: dict = field(default_factory=dict)  # in the variant


_TRANSFORMER = Case("positional_ramp", "transformer", 32, "mse", 1.5, plain_replicates=2)
_LSTM = Case("roots_lstm", "lstm", 8, "root_mae", 1.5, repeats=2, timed_replicates=2)
_MIXED = Case("mixed_lstm", "lstm", 4, "padded_mae", 1.5, repeats=2, timed_replicates=2, fewer_rows=10)
_STOCK_ON_TORCH = {"cores": 1, "timed_replicates": 1, "peers": ("plain",), "keras_backend": "torch"}
CASES = {
    "transformer": _TRANSFORMER,
    "transformer_one_core": replace(_TRANSFORMER, cores=1, peers=("plain",)),
    "transformer_one_group": replace(_TRANSFORMER, cores=1, peers=("plain",), changed={"training": {"group": 32}}),
    "transformer_compiled": replace(_TRANSFORMER, repeats=2, changed={"training": {"compile": True}}),
    "own_module": replace(
        _TRANSFORMER,
        kind="own_module",
        peers=("plain",),
        changed={"model": "examples/starter/model.py:Residual", "options": {}},
    ),
    "attention_2": Case("waves_skew_2", "attention", 32, "relative_error", 2),
    "attention_10": Case("waves_skew_10", "attention", 32, "relative_error", 3),
    "last_digit": Case("digit_categorical", "last_digit", 32, "accuracy", 1.15, plain_replicates=2),
    "lstm": _LSTM,
    "lstm_mixed": _MIXED,
    "lstm_one_core_torch": replace(_LSTM, **_STOCK_ON_TORCH),
    "lstm_mixed_one_core_torch": replace(_MIXED, fewer_rows=50, **_STOCK_ON_TORCH),
}
