import os
import re
import shutil
import socket
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from projects import running, stages

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def test_each_variant_and_baseline_has_a_full_run(finished):
    assert set(finished.runs("line")) == {"ridge", "nearest", "random_guess", "constant"}
    run, client = finished.runs("digits")["scaled"], finished.mlflow()
    assert run.data.params.items() >= {"training.lr": "0.2", "options.encoding": "scaled", "replicates": "4"}.items()
    assert run.data.metrics.items() >= finished.metrics("digits", "scaled").items()
    assert [each.step for each in client.get_metric_history(run.info.run_id, "loss_curve")][::99] == [3, 300]
    assert finished.runs("line")["nearest"].data.tags["verdict.ridge"] == "worse"
    assert {each.path for each in client.list_artifacts(run.info.run_id)} == {"reports", "scores.json"}
    assert client.load_table(run.info.experiment_id, "scores.json", [run.info.run_id])["accuracy"].tolist() == [
        float(row["accuracy"]) for row in finished.table("results/digits/scores.csv")[:4]
    ]


def test_a_change_adds_one_run_and_a_moved_project_keeps_its_artifacts(project):
    project.set("variants.ridge.options.penalty", 3.0)
    project.nofluke("run", "line")
    runs = project.runs("line")
    assert {name: run.data.tags["status"] for name, run in runs.items() if "ridge" in name} == {
        "old: ridge": "superseded",
        "ridge (penalty=3.0)": "current",
    }
    assert len(runs) == 5
    assert (
        runs["ridge (penalty=3.0)"].data.tags["mlflow.source.git.commit"]
        == project.call("git", "rev-parse", "HEAD").strip()
    )
    assert runs["old: ridge"].info.artifact_uri.startswith(project.path.resolve().as_uri())
    assert len(project.mlflow().list_artifacts(runs["old: ridge"].info.run_id)) == 2


def test_an_old_verdict_names_the_run_that_it_was_measured_against(project):
    def rivals():
        verdicts = {name: run.data.tags["2_verdict"] for name, run in project.runs("line").items() if "nearest" in name}
        return {name: verdict.partition(" against ")[2] for name, verdict in verdicts.items()}

    project.replace("nearest.py", "** 2", "** 4")
    project.set("variants.ridge.options.penalty", 3.0)
    project.nofluke("run", "line")
    assert rivals() == {"old: nearest": "old: ridge", "nearest (code or data changed)": "ridge (penalty=3.0)"}
    assert all("1_score" not in run.data.params for run in project.runs("line").values())


def test_names_say_how_runs_differ_from_the_first_and_a_removed_sweep_takes_its_plot(project):
    def plots_of(run):
        return [each.name for each in Path(project.mlflow().download_artifacts(run.info.run_id, "")).rglob("*.png")]

    project.set("variants.swept", {"study": "line", "like": "ridge", "sweep": {"penalty": [1.0, 2.0]}})
    for old, new in (("argmin", "argmax"), ("** 2", "** 4")):
        project.replace("nearest.py", old, new)
        project.nofluke("run", "line")
    runs = project.runs("line")
    assert {"old: nearest (code or data changed)", "nearest (code or data changed) #2"} <= runs.keys()
    assert runs["swept [penalty=2.0]"].data.params["options.penalty"] == "2.0"
    assert plots_of(runs["ridge"]).count("sweep_swept.png") == 1
    project.set("variants.swept", None)
    project.nofluke("run", "line")
    assert sorted(plots_of(runs["ridge"])) == ["effects.png", "predicted.png", "replicates.png"]


def test_whatever_is_deleted_comes_back_without_training(project):
    client = project.mlflow()
    client.delete_run(project.runs("line")["ridge"].info.run_id)
    client.delete_experiment(client.get_experiment_by_name("digits").experiment_id)
    assert stages(project.nofluke("run")) == set()
    assert (len(project.runs("line")), len(project.runs("digits"))) == (4, 3)

    elsewhere = project.copy(project.path.with_name("without a store"))
    shutil.rmtree(elsewhere / "mlflow_store")
    assert stages(elsewhere.dvc("repro", "track@line"), "data", "train", "track") == {"track@line"}
    assert len(elsewhere.runs("line")) == 4


def test_a_silent_server_costs_no_result_and_leaks_no_password(project):
    project.set("variants.ridge.options.penalty", 3.0)
    project.set("variants.scaled.training.lr", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://someone:hunter%402@127.0.0.1:{silent.getsockname()[1]}"
        output = project.nofluke("run", status=2, env={"MLFLOW_TRACKING_URI": uri})
    assert "could not write to MLflow at http://someone:***@127.0.0.1" in output
    assert stages(output, "train") == {"train@ridge", "train@scaled"}
    assert "hunter" not in output
    assert [path for path in project.path.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []
    assert stages(project.nofluke("run")) == set()
    assert "scaled (lr=0.5)" in project.runs("digits")


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1500, "height": 1100})
        page.set_default_timeout(60_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page


def test_the_report_opens_offline_with_its_verdicts_first(finished, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((finished / "reports/line/report.html").as_uri())
    assert page.locator("h2").first.inner_text() == "Verdicts"
    assert "nearest is worse than ridge." in page.locator("li").all_inner_texts()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 3
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert page.locator(".best").inner_text() == "ridge is best, and beats every other variant."


def test_the_report_fits_a_phone_and_follows_dark_mode(finished, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto((finished / "reports/line/report.html").as_uri())
    verdict = page.get_by_text("worse", exact=True).locator("visible=true").last.bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") == 390 > verdict["x"] + verdict["width"]
    assert page.evaluate("Math.min(...[...document.images].map(image => image.width / image.naturalWidth))") > 0.9
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(26, 26, 26)"


@pytest.mark.skipif(os.name == "nt", reason="the server's first lines are read from a pipe")
def test_runs_are_compared_in_the_ui_which_stays_open_during_a_run(project, page):
    with running(project.start("nofluke", "ui")) as ui:
        link = next(line.split()[1] for line in ui.stdout if line.startswith("  digits:"))
        assert link.startswith("http://127.0.0.1:")
        project.set("variants.scaled.training.lr", 0.53125)
        project.set("variants.scaled.training.epochs", 4)
        project.nofluke("run", "digits")

        page.goto(link)
        page.get_by_text("scaled (lr=0.53125, epochs=4)").first.wait_for()
        score = project.runs("digits")["scaled (lr=0.53125, epochs=4)"].data.tags["1_score"]
        assert float(score.split()[1]) == pytest.approx(project.metrics("digits", "scaled")["accuracy"], 1e-3)
        assert page.get_by_text(score).evaluate("cell => cell.scrollWidth <= cell.clientWidth")
        name = page.get_by_text("scaled (lr=0.53125, epochs=4)", exact=True).first
        assert name.evaluate(
            "name => name.getBoundingClientRect().left + name.scrollWidth"
            " <= name.closest('.ag-cell').getBoundingClientRect().right"
        )
        page.locator(".ag-header-select-all input:visible").first.check()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 4 Runs").first.wait_for()
        rates = page.locator("tr", has_text="training.lr").first
        assert rates.locator("td").all_inner_texts().count("0.2") == 1
        assert "0.5" in rates.inner_text()
        for text in ("accuracy_low", "random_guess", "old: scaled", score):
            page.get_by_text(text, exact=True).first.wait_for(state="attached")
        page.get_by_role("link", name="loss_curve").click()
        page.wait_for_function("document.querySelectorAll('.scatterlayer .trace').length >= 2")
        if entry_points(group="mlflow.app", name="nofluke"):  # as wherever this version is installed
            page.goto(link.partition("/runs")[0])
            page.wait_for_url(re.compile(r"/experiments/\d+/runs"))
    with running(project.start("nofluke", "ui", "--port", re.search(r":(\d+)", link)[1])) as again:
        assert link.startswith(next(again.stdout).split()[-1])
