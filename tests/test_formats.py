"""What each format version stored still opens. A fixture is never regenerated: a new format adds another."""

import json
import shutil
import tarfile

import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from projects import ROOT, Project
from sample_tables import shop

import nofluke
from nofluke.config.folders import DATA
from nofluke.config.params import read_params
from nofluke.data.rows import attach
from nofluke.engine.encoding import FORMAT
from nofluke.project.plan import make_plan
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.results import read_results
from nofluke.report import pages
from nofluke.stats import records


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path, monkeypatch):
    project = Project(shutil.copytree(ROOT / f"tests/data/format_{request.param}", tmp_path / "stored"))
    (project / "dvc.yaml").touch()
    monkeypatch.chdir(project.path)
    return project


def test_params_results_data_and_weights_open(stored):
    assert list(make_plan(read_params())) == ["line"]
    results, dataset = read_results("line"), StoredDataset(DATA / "line")
    dataset.verify()
    assert results.study.flat_metrics("net") == stored.metrics("line", "net")
    test = dataset.splits(1)["test"]
    predicted = nofluke.load("net", replicate=1).predict(shop(40).iloc[test.inputs])
    assert ((predicted - test.targets) ** 2).mean() ** 0.5 == pytest.approx(results.scores["net"]["rmse"][1], rel=1e-4)


def test_each_replicates_curves_open(stored):
    curves = nofluke.load_curves("line").query("variant == 'net'")
    medians = curves.groupby("step").loss.median()
    assert_allclose(medians, read_results("line").curves["net"]["loss"].median, rtol=1e-5)
    stored.replace("results/line/study.json", '"fingerprint": "', '"fingerprint": "0')
    with pytest.raises(nofluke.UserError, match="is not the one that was scored"):
        nofluke.load_curves("line")


def test_a_later_format_is_refused(stored):
    stored.replace("results/line/study.json", '"format": ', '"format": 9')
    with pytest.raises(nofluke.UserError, match="upgrade nofluke"):
        read_results("line")


def test_arrays_are_stored_with_no_pickle(finished):
    for file in [*finished.path.glob("runs/*/*/*"), *finished.path.glob("data/generated/*/*")]:
        assert json.loads(file.read_bytes()) if file.name == "about.json" else safetensors.numpy.load_file(file)


EVERY_MODEL = ROOT / "tests/data/format_1_every_model"
PREDICTIONS = safetensors.numpy.load_file(EVERY_MODEL / "predictions.safetensors")


@pytest.fixture(scope="module")
def every_model(tmp_path_factory):
    project = shutil.copytree(EVERY_MODEL, tmp_path_factory.mktemp("stored") / "project")
    (project / "dvc.yaml").touch()
    return project


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("variant", PREDICTIONS)
def test_every_kind_of_model_predicts_as_it_did_when_it_was_stored(variant, every_model, monkeypatch):
    monkeypatch.chdir(every_model)
    dataset = StoredDataset(DATA / read_params().variants[variant].study)
    test = attach(dataset.splits(1), dataset.table)["test"]
    predicted = nofluke.load(variant, replicate=1).predict(test.raw_inputs, test.mask)
    assert_allclose(predicted, PREDICTIONS[variant], rtol=1e-4, atol=1e-5)


def test_a_stored_sweep_and_tuning_open(every_model, monkeypatch):
    monkeypatch.chdir(every_model)
    study = read_results("numbers").study
    assert [trial.setting for trial in study.sweeps["swept"]] == [{"data.train_rows": 10}, {"data.train_rows": 20}]
    assert study.variants["tuned"].tuning


EVERY_FEATURE = ROOT / "tests/data/format_2_every_feature"
FORMAT_2_PREDICTIONS = safetensors.numpy.load_file(EVERY_FEATURE / "predictions.safetensors")


@pytest.fixture(scope="module")
def every_feature(tmp_path_factory):
    project = shutil.copytree(EVERY_FEATURE, tmp_path_factory.mktemp("stored") / "project")
    (project / "dvc.yaml").touch()
    return Project(project)


@pytest.mark.parametrize("name", FORMAT_2_PREDICTIONS)
def test_format_2_predicts_as_it_did_when_it_was_stored(name, every_feature, monkeypatch):
    monkeypatch.chdir(every_feature.path)
    task, _, variant = name.rpartition("/")
    dataset = StoredDataset(DATA / read_params().variants[variant].study / task)
    dataset.verify()
    test = attach(dataset.splits(1), dataset.table)["test"]
    predicted = nofluke.load(name, replicate=1).predict(test.raw_inputs, test.mask)
    assert_allclose(predicted, FORMAT_2_PREDICTIONS[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("study", ["sizes", "numbers", "points", "tokens", "shop"])
def test_format_2_results_open_whole(study, every_feature):
    results = read_results(study, every_feature.path)
    for name in results.study.variants:
        assert results.study.flat_metrics(name) == every_feature.metrics(study, name)
    for name, rows in (("scores", records.scores), ("verdicts", records.verdicts), ("curves", records.curves)):
        table = rows(results)
        spelt = [["" if cell is None else str(cell) for cell in row] for row in table.rows]
        stored = every_feature.table(f"results/{study}/{name}.csv")
        assert [dict(zip(table.columns, row, strict=True)) for row in spelt] == stored
    assert results.study.ranking[0] in pages.html(results, {}, None)


def test_format_2_keeps_its_suite_ablation_and_tuning(every_feature):
    assert list(read_results("sizes", every_feature.path).tasks) == ["narrow", "wide"]
    study = read_results("numbers", every_feature.path).study
    assert [len(effect.changes) for effect in study.ablations["ablated"].effects] == [1, 1, 2]
    assert [trial.setting for trial in study.variants["tuned"].trials()] == [
        {"training.lr": lr} for lr in (0.001, 0.05)
    ]


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_a_whole_project_in_an_earlier_format_is_a_base_and_keeps_its_mlflow_runs(tmp_path, version):
    with tarfile.open(ROOT / f"tests/data/format_{version}_project.tar.xz") as archive:
        archive.extractall(tmp_path)
    project = Project(tmp_path)
    project.call("git", "init")
    project.commit()
    before = project.runs("line")
    project.nofluke("run")
    assert "Passed" in project.nofluke("check", "--base", "HEAD")
    for run in before.values():
        assert project.mlflow().get_run(run.info.run_id).data.metrics == run.data.metrics
        assert project.mlflow().get_run(run.info.run_id).info.lifecycle_stage == "active"
    assert project.mlflow().list_artifacts(before["ridge"].info.run_id)

    project.replace("model.py", "argmin", "argmax")
    project.nofluke("run")
    assert "nearest" in project.nofluke("check", "--base", "HEAD", status=1)
