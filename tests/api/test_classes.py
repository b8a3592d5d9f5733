"""What makes targets classes, which class is the positive one, and the metric for rare classes."""

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn import functional

import nofluke
from nofluke.errors import UserError

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(200, 6)).astype("f4"), RNG.normal(size=(6, 4))
CLASSES, LABELS = (X @ WEIGHTS).argmax(1), X @ WEIGHTS > 0
ONE_HOT = np.eye(4)[CLASSES]

AMOUNT = RNG.normal(size=2000)
IS_FRAUD = (AMOUNT + RNG.normal(0, 0.4, 2000)).argsort().argsort() >= 1980
PAYMENTS = pd.DataFrame({"amount": AMOUNT, "status": np.where(IS_FRAUD, "fraud", "legit")})


def trained(data, loss=None):
    training = {"lr": 0.05, "epochs": 10, "compile": False} | ({"loss": loss} if loss else {})
    result = nofluke.compare({"net": lambda: nn.Linear(6, 4)}, data, training=training, replicates=2, workers=1)
    return result.scores.query("variant == 'net'").set_index(["variant", "replicate"])


def arrays(targets, **settings):
    return {"task": "arrays", "inputs": X, "targets": targets} | settings


def own_cross_entropy(output, target):
    return -(target * output.log_softmax(-1)).sum(-1).mean()


@pytest.mark.parametrize("loss", [nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits])
@pytest.mark.parametrize("dtype", ["f4", int])
def test_zeros_and_ones_under_a_binary_loss_are_labels(loss, dtype):
    scores = trained((X, LABELS.astype(dtype)), loss)
    assert scores.equals(trained((X, LABELS), loss))
    assert scores["accuracy"].min() > 0.9


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        (arrays(ONE_HOT), nn.CrossEntropyLoss),
        (arrays(ONE_HOT.astype(bool)), "cross_entropy"),
        (arrays(ONE_HOT, classes=4), None),
        (arrays(ONE_HOT), keras.losses.CategoricalCrossentropy(from_logits=True)),
        (arrays(ONE_HOT, one_hot_targets=True), own_cross_entropy),
    ],
)
def test_one_hot_targets_score_as_their_indices_do(data, loss):
    assert_allclose(trained(data, loss)["log_loss"], trained((X, CLASSES))["log_loss"], rtol=1e-4)


def test_a_loss_settles_the_targets_of_a_function_and_of_a_table():
    def task(rng, rows, form):
        inputs = rng.normal(size=(rows, 6))
        return inputs, form((inputs @ WEIGHTS).argmax(1))

    declared = trained({"task": task, "form": np.asarray, "classes": 4})
    for form in (np.float32, lambda classes: np.eye(4)[classes]):
        assert_allclose(trained({"task": task, "form": form}, nn.CrossEntropyLoss), declared, rtol=1e-4)
    assert trained((pd.DataFrame(X), 10 * CLASSES), "cross_entropy")["accuracy"].min() > 0.7


@pytest.mark.parametrize(
    ("targets", "loss", "message"),
    [
        (ONE_HOT, own_cross_entropy, "Give `classes: 2` for labels, `one_hot_targets: true`"),
        (0.9 * ONE_HOT + 0.025, nn.CrossEntropyLoss, "logits would be scored as predictions"),
    ],
)
def test_targets_that_the_loss_leaves_open_are_asked_about(targets, loss, message):
    with pytest.raises(UserError, match=message):
        trained((X, targets), loss)
    assert "mse" in trained(arrays(targets, classes=0), loss)


def test_zeros_and_ones_under_a_loss_for_numbers_stay_numbers():
    assert "mse" in trained((X, ONE_HOT), nn.MSELoss)


def on_payments(data, **study):
    return nofluke.compare({"never": DummyClassifier(), "line": "linear"}, data, replicates=10, workers=1, **study)


def test_a_rare_class_is_the_positive_one_whatever_it_is_called():
    results = [on_payments((PAYMENTS[["amount"]], target)) for target in (PAYMENTS["status"], IS_FRAUD, ~IS_FRAUD)]
    assert "The positive class is 'fraud', with 1% of the targets" in repr(results[0])
    for result in results:
        verdicts = result.verdicts.query("against == 'constant'").set_index("variant")
        assert set(verdicts["metric"]) == {"average_precision"}
        assert verdicts["verdict"].eq("better").to_dict() == {"line": True, "never": False}
    first, *others = (result.scores.query("variant == 'line'")["average_precision"] for result in results)
    assert_allclose(others, [first, first])


@pytest.mark.parametrize(("positive", "sign"), [(None, 1), ("fraud", 1), ("legit", -1)])
def test_positive_names_the_class_that_is_ranked(positive, sign):
    status, amount = PAYMENTS["status"].to_numpy(), AMOUNT[:, None]
    halves = {"inputs": amount[:1000], "targets": status[:1000]}
    halves |= {"test_inputs": amount[1000:], "test_targets": status[1000:]}
    scores = on_payments({"task": "arrays", **halves}, positive=positive).scores.query("variant == 'line'")
    wanted = average_precision_score(status[1000:] == (positive or "fraud"), sign * AMOUNT[1000:])
    assert_allclose(scores["average_precision"], wanted, rtol=1e-4)


def test_a_function_has_a_positive_class_too():
    def task(rng, rows):
        return rng.normal(size=(rows, 2)), np.arange(rows) % 50 > 0

    for positive, metric, share in [(None, "roc_auc", 0.98), (0, "average_precision", 0.02)]:
        result = on_payments({"task": task, "classes": 2}, positive=positive)
        assert result.verdicts["metric"][0] == metric
        assert_allclose(result.scores.query("variant == 'never'")["average_precision"], share)


@pytest.mark.parametrize(
    ("target", "message"), [("status", "unknown positive class 'scam'"), ("amount", "the targets are quantities")]
)
def test_a_positive_class_has_to_exist(target, message):
    with pytest.raises(UserError, match=message):
        on_payments(PAYMENTS, target=target, positive="scam")
