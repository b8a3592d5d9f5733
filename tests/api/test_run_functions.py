"""Variants that are a `run` function or a `command`, from Python."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import torch
from numpy.testing import assert_allclose

import nofluke
from nofluke import UserError
from nofluke.data.seeds import Seeds

LOSS = {"loss": {"higher_is_better": False, "scale": "difference"}}
SEEDS = [Seeds(0, replicate).integer("weights") for replicate in range(8)]


def noisy(seed, shift=0.0, spread=0.1):
    shared, own = np.random.default_rng(seed).normal(), np.random.default_rng([seed, int(shift * 100)]).normal()
    return {"loss": 5 + shared + shift + spread * own, "size": 3, "name": "text is no score"}


def compare(variants, **study):
    return nofluke.compare(variants, **{"replicates": 8, "metrics": LOSS, "workers": 2} | study)


def scores(result, variant, column="loss"):
    return result.scores.query("variant == @variant")[column].to_numpy()


def verdict(result, variant, against):
    return result.verdicts.query("variant == @variant and against == @against").iloc[0]


def test_scores_are_the_functions_own_and_are_paired_by_seed(capsys):
    result = compare({"plain": {"run": noisy}, "shifted": {"run": noisy, "options": {"shift": 0.3}}})
    plain, shifted = ([noisy(seed, shift)["loss"] for seed in SEEDS] for shift in (0, 0.3))
    assert_allclose(scores(result, "plain"), plain, rtol=1e-6)
    assert list(scores(result, "shifted", "size")) == [3] * 8
    found, paired = verdict(result, "shifted", "plain"), scipy.stats.ttest_rel(shifted, plain).confidence_interval()
    assert found.verdict == "worse"
    assert_allclose([found.low, found.high], paired, rtol=0.15)
    assert set(result.verdicts.metric) == {"loss"}
    assert "guessing" not in repr(result) + result.html().lower()
    assert "8 replicates in" in capsys.readouterr().out


def test_the_global_generators_are_seeded_as_the_function_would_seed_them():
    def draws(seed):
        return {"loss": torch.rand(()), "numpy": np.random.rand(), "python": random.random()}

    result = compare({"draws": {"run": draws}})
    assert_allclose(scores(result, "draws"), [torch.rand((), generator=torch.manual_seed(s)) for s in SEEDS], 1e-6)
    assert_allclose(scores(result, "draws", "numpy"), [np.random.RandomState(s).rand() for s in SEEDS], 1e-6)
    assert_allclose(scores(result, "draws", "python"), [random.Random(s).random() for s in SEEDS], 1e-6)


def test_named_baselines_and_claims():
    variants = {
        "untrained": {"run": noisy, "options": {"shift": 2.0}},
        "plain": {"run": noisy},
        "bad": {"like": "plain", "options": {"shift": 3.0}},
    }
    claims = {"wins": {"variant": "plain", "beats": "bad"}}
    result = compare(variants, compare={"baselines": ["untrained"]}, claims=claims)
    assert (result.contenders, result.claims) == (["plain"], {"wins": "holds"})
    assert [verdict(result, name, "untrained").verdict for name in ("plain", "bad")] == ["better", "worse"]
    assert "plain beats guessing, as untrained would." in repr(result)


def test_a_search_chooses_by_the_tune_metric_alone():
    def train(seed, lr=1.0):
        noise = np.random.default_rng(seed).random()
        return {"accuracy": lr + noise, "val_accuracy": noise - abs(lr - 0.2)}

    by = {"metric": "accuracy", "tune_metric": "val_accuracy"}
    result = compare({"tuned": {"run": train}}, metrics={}, compare=by, tune={"lr": [0.1, 0.2, 0.4]})
    assert_allclose(scores(result, "tuned", "accuracy"), [train(seed, 0.2)["accuracy"] for seed in SEEDS], 1e-6)
    assert "Chosen on val_accuracy" in result.html()


def test_a_sweep_and_a_suite_pass_their_options():
    sweep = {"run": noisy, "sweep": {"shift": [0.0, 1.0], "spread": [0.1, 0.2]}}
    assert compare({"grid": sweep}).effects.verdict.iloc[0] == "worse"
    variants = {"plain": {"run": noisy}, "shifted": {"run": noisy, "options": {"shift": 1.0}}}
    suite = compare(variants, suite={f"spread_{n}": {"options": {"spread": n / 10}} for n in (1, 2, 3)})
    assert_allclose(scores(suite.tasks["spread_3"], "plain"), [noisy(seed, 0, 0.3)["loss"] for seed in SEEDS], 1e-6)
    assert suite.verdicts.verdict.iloc[0] == "worse"
    assert "On spread_2" in suite.html()


def test_logged_curves_give_the_steps_to_a_goal():
    def descend(seed, rate=1.0):
        for step in range(10, 101, 10):
            nofluke.log(step, error=torch.tensor(100 / (rate * step)), loss=1 / step)
            nofluke.log(step + 1, rate=rate)
        return {"final": 1 / rate}

    variants = {f"rate_{rate}": {"run": descend, "options": {"rate": rate}} for rate in (1.0, 4.0, 0.1)}
    metrics = {"to_two": {"steps_until": {"error": 2.0}}, "error": {"higher_is_better": False}}
    result = compare(variants, metrics=metrics)
    assert [scores(result, name, "to_two")[0] for name in variants] == [50, 20, 102]
    curve = result.curves.query("variant == 'rate_4.0'").dropna(subset="error")
    assert_allclose(curve.error, 25 / np.arange(10, 101, 10), 1e-6)
    assert all(f'alt="{name}"' in result.html() for name in ("loss", "curve_error", "curve_rate"))
    assert descend(0) == {"final": 1.0}


def test_a_replicate_that_is_not_finite_counts_against_its_variant():
    def unstable(seed):
        return {"loss": float("nan") if seed == SEEDS[2] else noisy(seed)["loss"] - 1}

    result = compare({"plain": {"run": noisy}, "unstable": {"run": unstable}})
    assert scores(result, "unstable")[2] >= max(scores(result, "plain")[2], *np.delete(scores(result, "unstable"), 2))
    assert "unstable diverged in 1 of 8 replicates" in repr(result)


def test_a_loss_that_is_negative_is_compared_as_a_difference():
    def likelihood(seed, shift=0.0):
        return {"nll": noisy(seed, shift, 0.001)["loss"] - 10}

    variants = {"plain": {"run": likelihood}, "shifted": {"run": likelihood, "options": {"shift": 1.0}}}
    result = compare(variants, metrics={"nll": {"higher_is_better": False}})
    assert verdict(result, "shifted", "plain").effect == pytest.approx(1, abs=0.01)


def test_scores_may_be_named_as_other_libraries_name_them():
    def train(seed):
        nofluke.log(1, **{"val/Acc": 0.5})
        return {"loss": 1, "eval/F1": 2, "Test": {"top-5 accuracy": 3}}

    result = compare({"mine": {"run": train}})
    assert list(result.scores.loc[0, ["eval_f1", "test_top_5_accuracy"]]) == [2, 3]
    assert list(result.curves.val_acc) == [0.5]


def failing(seed):
    return 1 / 0


@pytest.mark.parametrize(
    ("variant", "study", "message"),
    [
        ({"run": noisy}, {"metrics": {}}, "name the score that decides"),
        ({"run": noisy}, {"metrics": {}, "compare": {"metric": "loss"}}, "say which way is better"),
        ({"run": noisy}, {"metrics": {"neg_mse": {}}}, "say which way is better"),
        ({"run": noisy}, {"metrics": {"mse": {}}}, "gives no score named mse. It gives: loss, size"),
        ({"run": noisy, "options": {"shfit": 1}}, {}, "Did you mean 'shift'"),
        ({"run": noisy, "options": {"seed": 1}}, {}, "each replicate's own"),
        ({"run": noisy, "tune": {"shift": [0, 1]}}, {}, "tune_metric"),
        ({"run": noisy, "required": True}, {}, "compare.baselines"),
        ({"run": noisy, "model": "linear"}, {}, "both `model` and `run`"),
        ({"run": noisy}, {"data": "teacher"}, "brings its own data"),
        ({"model": "linear"}, {}, "`data` is required"),
        ({"run": lambda width=3: {}}, {}, "needs an argument `seed`"),
        ({"run": lambda seed, width: {}}, {}, "needs `width`"),
        ({"run": lambda seed: 0.3}, {}, "numbers under names"),
        ({"run": lambda seed: {"loss": 1, "Loss": 2}}, {}, "both read as loss"),
        ({"run": failing}, {}, r"(?s)return 1 / 0.*ZeroDivisionError"),
        ({"run": noisy}, {"metrics": {"soon": {"steps_until": {"mse": 1}}}}, "never calls `nofluke.log`"),
        ({"command": "python train.py"}, {}, "list its arguments"),
        ({"command": ["python", "train.py"]}, {}, "needs each replicate's seed"),
        ({"command": ["python", "{seed}", "{width}"]}, {}, "give `width` under `options`"),
        ({"command": ["python", "{seed}"], "options": {"width": 1}}, {}, "unknown option 'width'"),
        ({"command": ["./no_such_program", "{seed}"]}, {}, "could not be started"),
        ({"command": ["python", "-c", "print('done')", "{seed}"]}, {}, r"(?s)should be JSON.*done"),
        ({"command": ["python", "-c", "print(7); exit('no luck')", "{seed}"]}, {}, r"(?s)status 1.*7.*no luck"),
    ],
)
def test_a_mistake_is_named(variant, study, message):
    with pytest.raises(UserError, match=message):
        compare({"mine": variant}, **{"replicates": 1, "workers": 1} | study)


def test_a_commands_options_are_arguments_and_never_shell_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "a b; touch made $(touch made) '{seed}'"
    expected = [text, "--sizes", "1", "2", "--deep=true", "{width}"]
    (tmp_path / "train.py").write_text(
        f"import json, sys\nassert sys.argv[2:] == {expected!r}, sys.argv\n"
        "print('training')\nprint(json.dumps({'loss': int(sys.argv[1]) % 1000}))\nprint('bye', file=sys.stderr)\n"
    )
    command = ["python", "train.py", "{seed}", "{text}", "--sizes", "{sizes}", "--deep={deep}", "{{width}}"]
    result = compare({"script": {"command": command, "options": {"text": text, "sizes": (1, 2), "deep": True}}})
    assert list(scores(result, "script")) == [seed % 1000 for seed in SEEDS]
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_pytorch_is_loaded_only_by_a_function_that_uses_it_and_is_then_seeded():
    script = """
import json, sys, nofluke
def without(seed): return {"mse": float("torch" in sys.modules)}
def late(seed):
    import torch
    return {"mse": torch.rand(())}
results = [nofluke.compare({"a": {"run": run}}, metrics={"mse": {}}, replicates=3) for run in (without, late)]
print(json.dumps(["torch" in sys.modules, *(result.scores.mse.tolist() for result in results)]))
"""
    loaded, without, late = json.loads(subprocess.check_output([sys.executable, "-c", script]).splitlines()[-1])
    assert (loaded, without) == (False, [0, 0, 0])
    assert_allclose(late, [torch.rand((), generator=torch.manual_seed(seed)) for seed in SEEDS[:3]], 1e-6)
