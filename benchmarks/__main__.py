"""Time nofluke and its peers side by side, and write benchmarks/results.json."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cases import CASES, Case
from benchmarks.machine import hardware, peak_memory
from nofluke.config.params import read_params
from nofluke.data.task import sample_replicate
from nofluke.engine.plan.variants import resolve_task, resolve_variant
from nofluke.engine.workers.local import cores
from nofluke.project.fingerprints.sources import Sources
from nofluke.stats.metrics import Scorer

RESULTS = Path(__file__).with_name("results.json")


class Bench:
    def __init__(self, case: Case, scratch: Path) -> None:
        self.case, self.scratch, self.cores = case, scratch, case.cores or cores()
        params = read_params()
        variant = params.variants[case.variant]
        study = params.studies[variant.study]
        data = case.data or study.data
        sizes = {key: data[key] // case.fewer_rows for key in data.keys() & {"train_rows", "test_rows"}}
        study = study.model_copy(update={"data": data | sizes})
        self.task = resolve_task(study.data, study)[0]
        self.spec = resolve_variant(case.variant, variant.model_copy(update=case.changed), study, self.task, Sources())
        self.timed = min(case.replicates, max(case.timed_replicates or case.replicates, self.cores))
        self.data = {k: sample_replicate(self.task, study.seed, k, case.replicates) for k in range(self.timed)}

    def contenders(self, side: str) -> list[tuple[str, int]]:
        """Ways to run a side, as a program and a number of processes. The fastest stands for it."""
        if side == "nofluke":
            return [(side, min(self.cores, -(-self.timed // self.spec.trials[0].group)))]
        if self.case.kind == "lstm":
            return [("keras_jax", 1)] if side == "plain" else [("jax", self.cores), ("keras_jax", self.cores)]
        return [("plain", 1)] if side == "plain" else [("jax", self.cores), ("jax", 1)]

    def measure(self, side: str) -> dict:
        count = self.case.plain_replicates if side == "plain" else self.timed
        pilots = {way: self._cold_and_warm(*way, count) for way in self.contenders(side)}
        way = min(pilots, key=lambda way: pilots[way][0]["seconds"] + pilots[way][1]["seconds"])
        runs = [pilots[way], *(self._cold_and_warm(*way, count) for _ in range(self.case.repeats - 1))]
        factor = self.case.replicates / count * self.case.fewer_rows
        # Work that is projected is counted as warm: compiling is paid once.
        warm = [run["seconds"] * factor for _, run in runs]
        cold = [first["seconds"] + second["seconds"] * (factor - 1) for first, second in runs]
        start_up = median(run["process"] - run["seconds"] for pair in runs for run in pair)
        return {
            "program": way[0],
            "processes": way[1],
            "cold_seconds": round(median(cold), 2),
            "warm_seconds": round(median(warm), 2),
            "cold_range": [round(min(cold), 2), round(max(cold), 2)],
            "warm_range": [round(min(warm), 2), round(max(warm), 2)],
            "cold_process_seconds": round(median(cold) + start_up, 2),
            "warm_process_seconds": round(median(warm) + start_up, 2),
            "projected_from": {"replicates": count, "share_of_rows": 1 / self.case.fewer_rows} if factor > 1 else None,
            "peak_mb": max(run["memory"] for pair in runs for run in pair),
            "scores": runs[0][0]["scores"],
        }

    def _cold_and_warm(self, program: str, processes: int, count: int) -> list[dict]:
        caches = tempfile.mkdtemp(dir=self.scratch)
        environment = os.environ | {
            "XDG_CACHE_HOME": caches,
            "JAX_COMPILATION_CACHE_DIR": f"{caches}/jax",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        if self.case.kind != "lstm":
            # With these fusions, JAX 0.10 is slower on tiny layers, and attention_10 fails to learn.
            environment["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
        cold = self._once(program, processes, count, environment)
        has_no_cache = program in ("plain", "nofluke")
        return [cold, cold if has_no_cache else self._once(program, processes, count, environment)]

    def _once(self, program: str, processes: int, count: int, environment: dict) -> dict:
        orders = []
        for place, share in enumerate(np.array_split(np.arange(count), processes)):
            rows = {k: {name: self.data[k][name] for name in ("train", "test")} for k in share.tolist()}
            order = self.scratch / f"order_{place}"
            order.write_bytes(pickle.dumps((self.case.kind, self.spec, self.task.metadata(), rows, order)))
            orders.append(order)
        started = time.perf_counter()
        with peak_memory() as peak:
            running = [self._start(program, order, place, processes, environment) for place, order in enumerate(orders)]
            for process in running:
                process.stdout.readline()
            for process in running:
                print(file=process.stdin, flush=True)
            seconds = max(json.loads(process.communicate()[0]) for process in running)
        whole = time.perf_counter() - started
        scorer, scores = Scorer(self.task, {}), []
        for order in orders:
            for k, predicted in pickle.loads(order.read_bytes()).items():
                test = self.data[k]["test"]
                scores.append(
                    scorer.score(self.case.metric, predicted, test.targets, np.ones(test.targets.shape, bool))
                )
        return {"seconds": seconds, "process": whole, "memory": peak[0], "scores": scores}

    def _start(self, program: str, order: Path, place: int, processes: int, environment: dict) -> subprocess.Popen:
        command = [sys.executable, "-m", "benchmarks.side", program, order]
        process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if hasattr(os, "sched_setaffinity"):  # XLA starts a thread for every core that it can see
            usable = sorted(os.sched_getaffinity(0))[: self.cores]
            os.sched_setaffinity(process.pid, usable[place::processes])
        return process


def compare(name: str, case: Case) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(case, Path(scratch))
        ours, rows = bench.measure("nofluke"), []
        for peer in case.peers:
            theirs = bench.measure(peer)
            score, scores = median(theirs["scores"]), ours["scores"]
            # A few replicates of a peer are only asked to fall among ours.
            low, high = (median(scores),) * 2 if len(theirs["scores"]) == len(scores) else (min(scores), max(scores))
            ratios = {
                f"{each}_ratio": round(theirs[f"{each}_seconds"] / ours[f"{each}_seconds"], 2)
                for each in ("cold", "warm")
            }
            print(name, peer, ratios, flush=True)
            rows.append(
                {"case": name, "peer": peer, **ratios, "replicates": case.replicates, "repeats": case.repeats}
                | {"metric": case.metric, "same_accuracy": low / case.tolerance <= score <= high * case.tolerance}
                | {"nofluke": _summary(ours), "other": _summary(theirs), "hardware": hardware()}
            )
    return rows


def _summary(side: dict) -> dict:
    return {key: value for key, value in side.items() if key != "scores"} | {
        "score": float(f"{median(side['scores']):.4g}")
    }


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"unknown case {unknown.pop()}. Choose from: {', '.join(CASES)}")
    rows = json.loads(RESULTS.read_text()) if names and RESULTS.is_file() else []
    for name in names or CASES:
        rows = [row for row in rows if row["case"] != name] + compare(name, CASES[name])
        RESULTS.write_text(json.dumps(sorted(rows, key=lambda row: list(CASES).index(row["case"])), indent=1) + "\n")
    if differing := [f"{row['case']} ({row['peer']})" for row in rows if not row["same_accuracy"]]:
        sys.exit(f"the scores do not agree in: {', '.join(differing)}")


if __name__ == "__main__":
    main(sys.argv[1:])
