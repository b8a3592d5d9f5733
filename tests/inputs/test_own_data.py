"""Arrays that people have, and functions that return a whole set."""

import numpy as np
import pytest
from projects import Project

import nofluke
from nofluke.config.objects import PythonObject
from nofluke.config.params import Study
from nofluke.data.rows import attach
from nofluke.data.task import sample_replicates
from nofluke.engine.plan.variants import resolve_task
from nofluke.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(100, 1, 4, 3), dtype=np.uint8)
LABELS = np.arange(100) % 4


def drawn(function=None, **data):
    """The task, and two replicates' rows."""
    task, _ = resolve_task({"task": PythonObject(function, "task") if function else "arrays"} | data, Study(data={}))
    return task, [attach(splits, task.table()) for splits in sample_replicates(task, 0, 2)]


def saved(folder, **arrays):
    np.savez(folder / "d.npz", **arrays)
    return str(folder / "d.npz")


def keys(rows):
    return {each.tobytes() for each in rows.inputs}


def test_arrays_are_split_anew_in_proportion_with_copies_on_one_side(tmp_path):
    task, (first, second) = drawn(file=saved(tmp_path, x=np.tile(IMAGES, (2, 1, 1, 1)), y=np.tile(LABELS + 1, 2)))
    assert (task.metadata().design, task.metadata().labels) == ("resplit", [1, 2, 3, 4])
    assert (first["train"].inputs.shape, np.bincount(first["test"].targets).tolist()) == ((160, 1, 4, 3), [10] * 4)
    assert not keys(first["train"]) & keys(first["test"])
    assert keys(first["test"]) != keys(second["test"])
    label_of = dict(zip(map(np.ndarray.tobytes, np.float32(IMAGES)), LABELS, strict=True))
    assert [label_of[each.tobytes()] for each in first["test"].inputs] == first["test"].targets.tolist()


def test_a_test_set_of_its_own_is_one_fixed_split(tmp_path):
    names = np.array(["ant", "bee", "cat", "dog"])[LABELS]
    file = saved(tmp_path, a=IMAGES[:70], b=names[:70], c=IMAGES[70:], d=names[70:])
    task, (_, second) = drawn(file=file, inputs="a", targets="b", test_inputs="c", test_targets="d")
    assert (task.metadata().design, task.metadata().labels) == ("fixed", ["ant", "bee", "cat", "dog"])
    assert (second["test"].inputs == IMAGES[70:]).all() and (second["test"].targets == LABELS[70:]).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES, "y": LABELS}, "unknown array.*'x'.*images, y"),
        ({"x": IMAGES, "y": LABELS[1:]}, "there are 99 targets"),
        ({"x": IMAGES, "y": np.arange(100) % 50}, "`classes: 50` if they are classes"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "not all finite"),
        ({"x": IMAGES.astype(object), "y": LABELS}, "could run code"),
    ],
)
def test_arrays_that_cannot_be_used_are_refused(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        drawn(file=saved(tmp_path, **arrays))


def test_arrays_in_a_project_are_stored_once_and_score_as_in_python(tmp_path):
    params = "studies: {line: {replicates: 3, data: {task: arrays, file: d.npz}}}\n"
    project = Project.create(tmp_path, params + "variants: {net: {study: line, model: mlp, training: {steps: 9}}}", {})
    saved(tmp_path, x=IMAGES, y=LABELS)
    project.nofluke("run")
    result = nofluke.compare({"net": "mlp"}, (IMAGES, LABELS), replicates=3, training={"steps": 9})
    assert [float(row["log_loss"]) for row in project.table("results/line/scores.csv")] == result.scores[
        "log_loss"
    ].tolist()
    assert (project / "data/generated/line/replicate_0.safetensors").stat().st_size < 4 * IMAGES.size
    assert (nofluke.load("net", project=tmp_path).predict(IMAGES) == result.load("net").predict(IMAGES)).all()
    assert len(project.nofluke("predict", "net", "d.npz").splitlines()) == 1 + len(IMAGES)


def pairs(modulus=7):
    x = np.indices((modulus, modulus)).reshape(2, -1).T
    return x, x.sum(1) % modulus


@pytest.mark.parametrize("function", [pairs, lambda rng, modulus=3: pairs(modulus), lambda modulus: pairs(modulus)])
def test_a_finite_set_is_split_without_overlap(function):
    task, (first, second) = drawn(function, modulus=10, classes=10, test_share=0.3)
    assert (task.metadata().design, len(first["test"]), len(keys(first["train"]) | keys(first["test"]))) == (
        "finite",
        30,
        100,
    )
    assert keys(first["test"]) != keys(second["test"])


def test_a_function_is_told_its_split_and_called_once_for_each():
    calls = []

    def draw(rng, n, split):
        calls.append((split, n))
        return tuple(rng.normal(size=(2, n)))

    drawn(draw, train_rows=600_000, test_rows=9, tests={"far": {}})
    assert calls == [("train", 600_000), ("test", 9), ("far", 9)] * 2

    task, (first, _) = drawn(lambda split: pairs(4 if split == "train" else 9))
    assert (task.metadata().design, len(first["train"]), len(first["test"])) == ("fixed", 16, 81)


def test_row_counts_are_refused_for_a_whole_set():
    with pytest.raises(ValueError, match="Give `test_share`"):
        drawn(pairs, train_rows=10)
