"""Where a project keeps the pipeline's outputs."""

from pathlib import Path

PLAN = Path("plan")
DATA = Path("data/generated")
RUNS = Path("runs")
LOOKS = RUNS / "_looks"  # no study's name starts so
METRICS = Path("metrics")
RESULTS = Path("results")
REPORTS = Path("reports")
OUTPUT_FOLDERS = (PLAN, DATA, RUNS, METRICS, RESULTS, REPORTS)
SCRATCH = Path(".dvc/tmp/nofluke")  # neither an output nor in git
RESULT_FILES = ("study.json", "scores.csv", "verdicts.csv", "curves.csv")  # in a study's folder of results
