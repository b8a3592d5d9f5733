"""Replicates that save and load one file name get the right result, or the run stops and names the file."""

import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

import nofluke
from nofluke import UserError
from nofluke.data.seeds import Seeds

SEEDS = [Seeds(0, replicate).integer("weights") for replicate in range(6)]
OWN = [seed % 1000 for seed in SEEDS]
SCRIPT = """\
import pathlib, sys, time
file = pathlib.Path(sys.argv[2])
file.write_text(sys.argv[1])
time.sleep(0.2)
print('{"mse": %d}' % (int(file.read_text()) % 1000))
"""
SAFETENSORS_SCRIPT = """\
import sys, time, numpy
from safetensors.numpy import load_file, save_file
save_file({"seed": numpy.array([int(sys.argv[1])])}, sys.argv[2])
time.sleep(0.5)
print('{"mse": %d}' % (load_file(sys.argv[2])["seed"][0] % 1000))
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(variant, workers=2):
    return nofluke.compare({"mine": variant}, metrics={"mse": {}}, replicates=6, workers=workers).scores.mse.tolist()


def checkpointing(save, load):
    def run(seed):
        save(seed % 1000, "best.npy")
        time.sleep(0.1)
        return {"mse": load("best.npy")}

    return {"run": run, "training": {"group": 1}}


def save_by_renaming(value, name):
    np.save(f"{os.getpid()}.npy", value)
    Path(f"{os.getpid()}.npy").replace(name)


def save_hdf5(value, name):
    """By renaming, since HDF5 itself would refuse two writers that happened to meet."""
    with h5py.File(f"{os.getpid()}.h5", "w") as file:
        file["value"] = value
    Path(f"{os.getpid()}.h5").replace(name)


def load_hdf5(name):
    with h5py.File(name) as file:
        return file["value"][()]


FORMATS = {
    "numpy": (lambda value, name: np.save(name, value), np.load),
    "renamed": (save_by_renaming, np.load),
    "torch": (torch.save, torch.load),
    "safetensors": (
        lambda value, name: safetensors.torch.save_file({"value": torch.tensor(value)}, name),
        lambda name: safetensors.torch.load_file(name)["value"],
    ),
    "hdf5": (save_hdf5, load_hdf5),
}


@pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)
def test_one_checkpoint_name_is_right_on_one_worker_and_named_on_two(save, load):
    assert scores(checkpointing(save, load), workers=1) == OWN
    with pytest.raises(UserError, match=r"mine loads best\.npy, which other replicates save too"):
        scores(checkpointing(save, load))


def test_a_fit_predict_function_is_watched_too():
    def fit_predict(train, test_inputs, seed):
        np.save("best.npy", train[1].mean())
        time.sleep(0.1)
        return np.full(len(test_inputs), np.load("best.npy"))

    with pytest.raises(UserError, match=r"best\.npy"):
        nofluke.compare({"mine": fit_predict}, "teacher", replicates=6, workers=2)


def test_resuming_from_another_replicates_checkpoint_is_named():
    def resuming(seed):
        done = torch.load("last.pt") if Path("last.pt").exists() else 0
        time.sleep(0.02)
        torch.save(done + 1, "last.pt")
        return {"mse": done}

    with pytest.raises(UserError, match=r"last\.pt"):
        scores({"run": resuming}, workers=1)


def test_another_variants_checkpoint_for_the_same_seed_is_named():
    def skipping(seed, value):
        if not (file := Path(f"model_{seed}.txt")).exists():
            file.write_text(str(value))
        time.sleep(0.02)
        return {"mse": int(file.read_text())}

    variants = {f"v{value}": {"run": skipping, "options": {"value": value}} for value in (1, 2)}
    with pytest.raises(UserError, match=r"model_\d+\.txt"):
        nofluke.compare(variants, metrics={"mse": {}}, replicates=2, workers=1)


def test_a_cache_that_is_filled_once_and_files_that_are_never_loaded_are_fine():
    def downloading(seed):
        if not Path("data.txt").exists():
            time.sleep(0.2)
            Path("data.txt").write_text("1000")
        time.sleep(0.05)
        np.save("final.npy", seed)
        with Path("progress.log").open("a") as log:
            log.write("done\n")
        return {"mse": seed % int(Path("data.txt").read_text())}

    assert scores({"run": downloading, "training": {"group": 1}}) == OWN


@pytest.mark.parametrize("script", [SCRIPT, SAFETENSORS_SCRIPT], ids=["text", "safetensors"])
def test_a_python_script_is_watched(script):
    Path("train.py").write_text(script)
    assert scores({"command": ["python", "train.py", "{seed}", "best_{seed}.txt"]}) == OWN
    with pytest.raises(UserError, match=r"best\.txt"):
        scores({"command": ["python", "train.py", "{seed}", "best.txt"]})


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
@pytest.mark.parametrize("ending", ["", "rm best.txt"])
def test_other_programs_take_turns(ending):
    Path("train.sh").write_text(
        f'echo $1 > best.txt; sleep 0.1; echo "{{\\"mse\\": $(($(cat best.txt) % 1000))}}"\n{ending}\n'
    )
    assert scores({"command": ["sh", "train.sh", "{seed}"]}) == OWN
