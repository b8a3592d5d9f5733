"""From Python, mistakes show early, finished work survives an error, and `cache` trains nothing twice."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from torch import nn

import nofluke
from nofluke.project.fingerprints.objects import object_hash

DATA = {"task": "teacher", "train_rows": 200, "test_rows": 50}


@pytest.fixture
def trainings(tmp_path, monkeypatch):
    """A function that gives the number of calls of `counted` since it was last asked."""
    monkeypatch.chdir(tmp_path)

    def count():
        calls = list(Path().glob("call_*"))
        for call in calls:
            call.unlink()
        return len(calls)

    return count


def counted(train, test_inputs, seed, slope=0.1):
    Path(f"call_{time.time_ns()}_{os.getpid()}").touch()
    return slope * test_inputs[:, 0] + seed % 10 / 100


def compare(variants, replicates=4, **keys):
    return nofluke.compare(variants, keys.pop("data", DATA), replicates=replicates, training={"steps": 5}, **keys)


@pytest.mark.parametrize(
    ("last", "metric", "message"),
    [
        (lambda: nn.Linear(7, 1), lambda predicted, target: 0.0, "shapes cannot be multiplied"),
        ("mlp", lambda predicted, target: (predicted - target).abs().mean(), "no attribute 'abs'"),
        (lambda: nn.Linear(6, 1), lambda predicted, target, model: model.wieght, "wieght"),
    ],
)
def test_a_mistake_in_a_network_or_a_metric_shows_before_any_training(trainings, last, metric, message):
    with pytest.raises(nofluke.UserError, match=message):
        compare({"first": counted, "last": last}, metrics={"own": {"function": metric, "higher_is_better": True}})
    assert trainings() == 0


def test_code_that_fails_only_on_few_rows_is_not_refused_and_trying_leaves_no_trace():
    seen = []

    def hundredth(predicted, target):
        seen.append(len(target))
        return float(np.sort(target.ravel())[99])

    data = DATA | {"test_rows": 200}
    result = compare({"a": "linear"}, data=data, metrics={"own": {"function": hundredth, "higher_is_better": True}})
    assert set(seen) == {200}
    assert result.scores["own"].notna().all()


def test_a_score_that_is_never_reported_is_named_after_the_first_replicates(trainings):
    def run(seed):
        return {"loss": counted(None, np.ones((1, 1)), seed)[0]}

    with pytest.raises(nofluke.UserError, match="a gives no score named los"):
        nofluke.compare({"a": {"run": run}}, metrics={"los": {"higher_is_better": False}}, workers=1)
    assert trainings() < 32


@pytest.mark.parametrize("stop", [nofluke.UserError, KeyboardInterrupt])
def test_an_error_or_an_interrupt_leaves_the_finished_variants(trainings, stop):
    caller = os.getpid()

    def late(train, test_inputs, seed):
        if len(list(Path().glob("call_*"))) > 4:
            time.sleep(0.5)  # so that all before it has been collected
            if stop is KeyboardInterrupt:
                os.kill(caller, signal.SIGINT)
                time.sleep(60)
            raise ValueError("a later replicate fails")
        return counted(train, test_inputs, seed)

    claims = {"ahead": {"variant": "good", "beats": "late"}}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(stop) as raised:
        compare({"good": counted, "late": late}, workers=1, claims=claims, compare={"reference": "late"})
    signal.signal(signal.SIGINT, handler)
    assert_frame_equal(raised.value.result.scores, compare({"good": counted}).scores)


def test_a_cache_trains_only_what_is_new_and_gives_a_clean_result(trainings):
    def study(slope, **keys):
        return compare({"own": partial(counted, slope=slope), "net": lambda: nn.Linear(6, 1)}, **keys).scores

    for keys, expected in [
        ({"slope": 0.1}, 4),
        ({"slope": 0.1, "replicates": 6}, 2),
        ({"slope": 0.2}, 4),
        ({"slope": 0.1, "data": DATA | {"train_rows": 100}}, 4),
        ({"slope": 0.1}, 0),
    ]:
        cached = study(**keys, cache="kept")
        assert trainings() == expected
        assert_frame_equal(cached, study(**keys))
        trainings()


def test_a_cache_sees_a_file_that_the_code_reads(trainings):
    def reading(train, test_inputs, seed):
        return counted(train, test_inputs, seed, float(Path("slope.txt").read_text()))

    for text, expected in [("1", 4), ("1", 0), ("2", 4)]:
        Path("slope.txt").write_text(text)
        time.sleep(0.02)  # a file's time may be a tick ahead
        compare({"own": reading}, cache="kept")
        assert trainings() == expected


SOURCE = """
import dataclasses, functools, numpy as np, pandas as pd, torch, nofluke
from sklearn.linear_model import Ridge
WIDTH, NAMES, TABLE = 8, {"a", "b", "c"}, pd.DataFrame({"x": [1.5, 2.0], "y": ["p", "q"]})
START, RIDGE = torch.ones(2), Ridge(alpha=3)
@dataclasses.dataclass
class Config:
    rate: float = 0.25
@functools.lru_cache
def rows():
    return np.arange(4)
class Net(torch.nn.Module):
    @torch.no_grad()
    def forward(self, x, scale=7):
        return x.relu() * WIDTH + START
@nofluke.step
def step():
    return 11
def train(seed):
    return Net, NAMES, TABLE, RIDGE, Config(), rows(), step, [k + 5 for k in range(seed)]
from nofluke.project.fingerprints.objects import object_hash
found = object_hash(train)
"""


def test_an_objects_hash_follows_all_that_it_would_run_and_nothing_else():
    def hashed(source):
        exec(source, names := {"__name__": "__main__"})
        return names["found"]

    edits = [
        ("8,", "9,"),
        ('"c"', '"d"'),
        ('"q"', '"r"'),
        ("1.5", "1.6"),
        ("ones", "zeros"),
        ("=3", "=4"),
        ("0.25", "0.5"),
    ]
    edits += [("(4)", "(5)"), ("=7", "=6"), ("relu", "tanh"), ("11", "12"), ("+ 5", "- 5")]
    assert len({hashed(SOURCE), *(hashed(SOURCE.replace(*edit)) for edit in edits)}) == 1 + len(edits)
    assert hashed("# a comment\nunrelated = 1\n" + SOURCE) == hashed(SOURCE)
    script = f"exec({SOURCE!r}); print(found)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == hashed(SOURCE)
    with pytest.raises(nofluke.UserError, match="cannot tell whether a lock"):
        object_hash(partial(counted, threading.Lock()))
