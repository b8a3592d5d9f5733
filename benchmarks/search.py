"""Tune and compare two optimisers with nofluke, and with Optuna and a plain loop. Writes benchmarks/search.json.

Each side has 64 trials over four settings for each optimiser, and then trains its choice on 64 replicates.
"""

import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

import nofluke
from benchmarks.machine import hardware
from nofluke.engine.plan.code import installed_version
from nofluke.engine.workers.local import cores

RESULTS = Path(__file__).with_name("search.json")
SEEDS = (0, 1)  # of the searches
TRIALS, REPLICATES, STEPS, BATCH, ROWS, TEST_ROWS = 64, 64, 1500, 32, 320, 500
REPORT_EVERY = 100  # steps, for Optuna's pruner
JUDGING_SEED, JUDGING_REPLICATES = 1000, 128
SHARED = {"weight_decay": {"log_uniform": [1e-5, 1.0]}, "dropout": {"uniform": [0.0, 0.3]}}
SPACES = {
    "adamw": {"lr": {"log_uniform": [1e-4, 0.1]}, "beta1": {"uniform": [0.5, 0.99]}, **SHARED},
    "sgd": {"lr": {"log_uniform": [1e-3, 1.0]}, "momentum": {"uniform": [0.5, 0.99]}, **SHARED},
}


def task(rng, rows):
    x = rng.normal(size=(rows, 6))
    return x, np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3] + 0.3 * rng.normal(size=(rows, 1))


def network(dropout=0.0):
    layers = [nn.Linear(6, 16), nn.GELU(), nn.Dropout(dropout), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 1)]
    return nn.Sequential(*layers)


def compare(variants, **study):
    data = {"task": task, "train_rows": ROWS, "test_rows": TEST_ROWS}
    return nofluke.compare(variants, data, training={"steps": STEPS, "batch_size": BATCH}, **study)


def with_nofluke(seed):
    variants = {
        name: {"model": network, "training": {"optimizer": name}, "tune": space} for name, space in SPACES.items()
    }
    result = compare(variants, trials=TRIALS, replicates=REPLICATES, seed=seed)
    return result.chosen, int(result.trials.replicates.sum()) + len(SPACES) * REPLICATES


def plain_loop(name, settings, seed, trial=None):
    """The test loss, or for one of Optuna's trials the loss on a fifth of the training rows, as nofluke has it."""
    import optuna

    rng = np.random.default_rng(seed)
    (x, y), judged = ([torch.tensor(part).float() for part in task(rng, rows)] for rows in (ROWS, TEST_ROWS))
    if trial:
        judged, x, y = (x[: ROWS // 5], y[: ROWS // 5]), x[ROWS // 5 :], y[ROWS // 5 :]
    torch.manual_seed(seed)
    model, shared = network(settings["dropout"]), {key: settings[key] for key in ("lr", "weight_decay")}
    if name == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), betas=(settings["beta1"], 0.999), fused=True, **shared)
    else:
        optimizer = torch.optim.SGD(model.parameters(), momentum=settings["momentum"], fused=True, **shared)

    @torch.no_grad()
    def loss_now():
        loss = nn.functional.mse_loss(model.eval()(judged[0]), judged[1]).nan_to_num(1e30, 1e30).item()
        model.train()
        return loss

    batches = (batch for _ in range(STEPS) for batch in torch.randperm(len(x)).split(BATCH))
    for step, batch in zip(range(1, STEPS + 1), batches, strict=False):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
        if trial and step % REPORT_EVERY == 0:
            trial.report(loss_now(), step)
            if trial.should_prune():
                raise optuna.TrialPruned
    return loss_now()


def optuna_search(name, seed):
    """With Optuna's default sampler. Returns its choice, and the steps that it took as a number of whole runs."""
    import optuna

    def objective(trial):
        settings = {
            key: trial.suggest_float(key, *ends, log=kind == "log_uniform")
            for key, searched in SPACES[name].items()
            for kind, ends in searched.items()
        }
        return plain_loop(name, settings, seed, trial)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=optuna.pruners.MedianPruner())
    study.optimize(objective, n_trials=TRIALS)
    return study.best_params, sum(trial.last_step for trial in study.trials) / STEPS


def with_optuna(seed):
    """The searches run side by side, and each choice's replicates go to whichever core is free."""
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as pool:
        searches = {name: pool.submit(optuna_search, name, seed) for name in SPACES}
        finals = [
            pool.submit(plain_loop, name, search.result()[0], 100 + replicate)
            for name, search in searches.items()
            for replicate in range(REPLICATES)
        ]
        runs = len([final.result() for final in finals]) + sum(search.result()[1] for search in searches.values())
    return {name: search.result()[0] for name, search in searches.items()}, round(runs)


def run_side(side, seed):
    """In a process of its own. The clock starts once its libraries are imported."""
    torch.set_num_threads(1)
    if side == "optuna":
        import optuna  # noqa: F401

        torch.optim.SGD(network().parameters())  # the first optimiser imports TorchDynamo
    else:
        import scipy.stats  # noqa: F401

        import nofluke.api.comparing  # noqa: F401
    search = with_optuna if side == "optuna" else with_nofluke
    started = time.perf_counter()
    chosen, runs = search(seed)
    print(json.dumps({"seconds": round(time.perf_counter() - started, 2), "runs": runs, "chosen": chosen}))


def measure(side, seed):
    started, command = time.perf_counter(), [sys.executable, "-m", "benchmarks.search", side, str(seed)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1]) | {"process_seconds": round(time.perf_counter() - started, 2)}


def judged(searches):
    """Each choice's test loss, as a geometric mean over the same new replicates for both sides."""
    variants = {}
    for place, search in enumerate(searches):
        for name, settings in search["chosen"].items():
            training = {key: value for key, value in settings.items() if key not in ("dropout", "beta1")}
            training |= {"optimizer": name} | ({"betas": [settings["beta1"], 0.999]} if "beta1" in settings else {})
            options = {"dropout": settings["dropout"]}
            variants[f"{name}_{place}"] = {"model": network, "options": options, "training": training}
    scores = compare(variants, replicates=JUDGING_REPLICATES, seed=JUDGING_SEED).scores
    losses = np.exp(np.log(scores.mse).groupby(scores.variant).mean())
    return [
        search | {"test_loss": {name: round(losses[f"{name}_{place}"], 4) for name in SPACES}}
        for place, search in enumerate(searches)
    ]


def main():
    searches = judged(
        [{"side": side, "seed": seed} | measure(side, seed) for seed in SEEDS for side in ("nofluke", "optuna")]
    )
    ours, theirs = searches[::2], searches[1::2]

    def ratio(key):
        return round(median(own[key] for own in theirs) / median(own[key] for own in ours), 2)

    losses = [np.log([list(own["test_loss"].values()) for own in side]).mean() for side in (ours, theirs)]
    summary = {"speed_ratio": ratio("seconds"), "process_ratio": ratio("process_seconds")}
    summary["loss_ratio"] = round(float(np.exp(losses[0] - losses[1])), 3)  # below 1, nofluke chose better
    about = {"optuna": installed_version("optuna"), "hardware": hardware()}
    RESULTS.write_text(json.dumps(summary | {"searches": searches} | about, indent=1) + "\n")
    print(summary)


if __name__ == "__main__":
    run_side(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
