"""Rewrite what stands between `<!-- table: NAME ARGUMENTS -->` and `<!-- end -->` in the docs."""

import json
import os
import re
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.cases import ORDINARY
from benchmarks.cases import PUBLISHED as RECIPES
from nofluke.project.storage.results import read_results
from nofluke.report import numbers, tables, words
from nofluke.report.tables import Table
from nofluke.stats.intervals import Estimate

ROOT = Path(__file__).parents[1]
_MARKED = re.compile(r"(<!-- table: (\w+)(.*?) -->\n).*?(<!-- end -->)", re.DOTALL)

# The write-ups' own figures.
PUBLISHED = {
    "published_row_indexed": "mse 0.0027, accuracy 0.65; train_mse 0.0017",
    "published_ramp": "train_mse 0.0012",
    "digit_raw": "0.078; train 0.091",
    "digit_scaled": "0.368; train 0.379",
    "digit_categorical": "0.312; train 0.404",
    "roots_lstm": "root_mae 0.0703",
    "mixed_lstm": "padded_mae 0.0172; 1 wrong count in 27,500",
}


# A page, the write-up's claim and where it is tested, and the metric on which our variant beats the published one.
FOUR_STUDIES = [
    (
        "[Positional encoding](docs/studies/positional.md)",
        "A simple ramp beats the sinusoidal encoding",
        *("positional_published", "ramp_beats_sinusoidal", "mse", "published_ramp", "published_best"),
    ),
    (
        "[The last digit](docs/studies/last-digit.md)",
        "One layer learns from scaled digits, but not from raw ones",
        *("last_digit", "scaled_beats_raw", "accuracy", "digit_scaled", "digit_best"),
    ),
    (
        "[Waves](docs/studies/waves.md)",
        "Arbitrary attention weights beat skew-symmetric ones",
        *("waves", "arbitrary_beats_skew", "rollout_400_rmse", "waves_arbitrary_10", "waves_best"),
    ),
    (
        "[Polynomial roots](docs/studies/roots.md)",
        "An LSTM finds roots better than guessing does",
        *("roots", "lstm_beats_guessing", "root_mae", "roots_lstm", "roots_best"),
    ),
]


def _json(path: str):
    return json.loads((ROOT / path).read_bytes())


def _measured(study: str, variant: str, metric: str) -> Estimate:
    found = _json(f"metrics/{study}/{variant}.json")
    return Estimate(mean=found[metric], low=found.get(f"{metric}_low"), high=found.get(f"{metric}_high"))


def metrics(study: str, *names: str) -> Table:
    variants = read_results(study).study.in_order
    columns = {
        "Variant": list(variants),
        "Parameters": [f"{each.parameters:,}" if each.parameters else "" for each in variants.values()],
    }
    columns |= {metric: numbers.estimates([_measured(study, each, metric) for each in variants]) for metric in names}
    if PUBLISHED.keys() & variants:
        columns["Published"] = [PUBLISHED.get(name, "") for name in variants]
    return Table.of(columns)


def verdicts(study: str) -> Table:
    return tables.summary(read_results(study).study)


def tuning(study: str) -> Table:
    return tables.tuning(read_results(study).study)


def claims(*names: str) -> Table:
    """Those of the write-ups, not our own about the `_best` variants."""
    rows = [
        [name, words.statement(each), numbers.effect(each.comparison), each.outcome]
        for name in names
        for each in read_results(name).study.claims
        if not each.name.startswith("best_")
    ]
    return Table(["Study", "The write-up's claim", "Effect [interval]", "Outcome"], rows)


def studies() -> str:
    rows = []
    for link, said, study, claim, metric, *pair in FOUR_STUDIES:
        [outcome] = [each.outcome for each in read_results(study).study.claims if each.name == claim]
        published, ours = (f"{_measured(study, each, metric).mean:.2g}" for each in pair)
        rows.append(f"| {link} | {said} | {outcome} | `{metric}` | {published} | {ours} |\n")
    return Table(["Study", "Its claim", "Outcome", "Metric", "Its recipe", "Ours"], []).markdown() + "".join(rows)


def headline() -> Table:
    found = {(row["case"], row["peer"]): row for row in _json("benchmarks/results.json")}
    plain, jax = found["transformer", "plain"], found["transformer", "jax"]
    ratios = [row["cold_ratio"] for (case, _), row in found.items() if case in ORDINARY]
    rows = [
        ["A Transformer of 781 parameters, 32 runs", "A plain PyTorch loop", f"{plain['cold_ratio']:.0f}×"],
        ["The same", "JAX's jit(vmap(scan)), once compiled", f"{jax['warm_ratio']:.1f}×"],
        [
            f"{len(ratios)} ordinary research models, 16 runs each",
            "A plain loop, on one core each",
            f"{geometric_mean(ratios):.1f}× on average, from {min(ratios):.2g}× to {max(ratios):.2g}×",
        ],
    ]
    return Table(["What is trained", "Against", "nofluke is faster by"], rows)


def against_plain() -> Table:
    rows = [
        [row["what"], str(row["seconds"]), str(row["plain_run"]), f"{row['seconds'] / row['plain_run']:.1f}"]
        for row in _json("benchmarks/features.json")["against_plain"]
    ]
    return Table(["Models", "All 128 runs, s", "One plain run, s", "Cost in plain runs"], rows)


def features() -> Table:
    found = _json("benchmarks/features.json")
    return Table(
        ["Feature", "Small, s", "Large, s"],
        [[name, str(each), str(found["large"][name])] for name, each in found["small"].items()],
    )


def releases() -> Table:
    found, rows = _json("benchmarks/releases.json"), []
    for what in dict.fromkeys(row["what"] for row in found["now"]):
        parts = {"seconds": what} | (
            {"verdict_seconds": "the same, until the verdict is shown"} if what.startswith("run after") else {}
        )
        for key, name in parts.items():
            then, now = (median(row[key] for row in found[side] if row["what"] == what) for side in ("then", "now"))
            rows.append([name, f"{then:.3g}", f"{now:.3g}", f"{then / now:.2f}×"])
    return Table(["Command", "0.2.0, s", "Now, s", "Ratio"], rows)


def same_twice() -> Table:
    return tables.comparisons([read_results("positional").study.comparison("positional_ramp_again", "positional_ramp")])


def calibration() -> Table:
    rows = [
        [row["scores"], str(row["replicates"])]
        + [f"{row[key]:.1%}" if key in row else "" for key in ("false_findings", "coverage", "power", "t_power")]
        for row in _json("benchmarks/calibration.json")
        if "max_replicates" not in row
    ]
    return Table(["Scores", "Replicates", "False findings", "Coverage", "Power", "Power of a t test"], rows)


def looks() -> Table:
    spelt = {"false_findings": ".1%", "used": ",.0f", "power": ".1%", "used_for_effect": ",.0f"}
    rows = [
        [row["scores"], f"{row['replicates']} to {row['max_replicates']:,}"]
        + [format(row[key], spelling) if key in row else "" for key, spelling in spelt.items()]
        for row in _json("benchmarks/calibration.json")
        if "max_replicates" in row
    ]
    return Table(["Scores", "Replicates", "False findings", "Used, if equal", "Power", "Used, with the effect"], rows)


def speed() -> Table:
    found = {(row["case"], row["peer"]): row for row in _json("benchmarks/results.json")}
    rows = [
        [case, str(row["replicates"])]
        + [
            f"{found[case, peer][f'{state}_ratio']:.4g}×" if (case, peer) in found else ""
            for peer in ("plain", "jax")
            for state in ("cold", "warm")
        ]
        for (case, peer), row in found.items()
        if peer == "plain" and case in RECIPES
    ]
    return Table(
        ["Case", "Replicates", "Over plain, cold", "Over plain, warm", "Over JAX, cold", "Over JAX, warm"], rows
    )


def ordinary() -> Table:
    found = [row for row in _json("benchmarks/results.json") if row["case"] in ORDINARY]
    rows = [
        [
            row["case"],
            *(f"{row[side]['cold_seconds']:.3g}" for side in ("nofluke", "other")),
            f"{row['cold_ratio']:.3g}×",
            str(row["nofluke"]["peak_mb"]),
        ]
        for row in found
    ]
    mean = geometric_mean(row["cold_ratio"] for row in found)
    header = ["Model", "nofluke, s", "Plain loop, s", "Ratio", "Our peak MB"]
    return Table(header, [*rows, ["Geometric mean", "", "", f"{mean:.3g}×", ""]])


def peers() -> Table:
    rows = [
        [
            row["case"],
            *(f"{row['milliseconds'][side]:.3g}" for side in ("nofluke", "jax", "torch_compile", "plain")),
            f"{row['over_best_peer']:.1f}×",
            f"{row['share_of_limit']:.0%} of {row['limit_gflops']:.0f} GFLOP/s",
        ]
        for row in _json("benchmarks/peers.json")
    ]
    return Table(
        ["Model", "nofluke", "JAX", "`torch.compile`", "Plain loop", "Over the best peer", "Share of the limit"], rows
    )


def own_loops() -> Table:
    found, rows, ratios = _json("benchmarks/own_loops.json")["functions"], [], {"calls": [], "scan": []}
    for name, ways in found.items():
        seconds = {way: each["seconds"] for way, each in ways.items()}
        own = {way: seconds["plain"] / seconds[way] for way in ratios if way in seconds}
        over_jax = f"{seconds['jax'] / seconds['scan']:.1f}×" if "jax" in seconds else ""
        peak = max(ways[way]["peak_mb"] for way in own)
        speeds = [f"{own[way]:.1f}×" if way in own else "" for way in ratios]
        rows.append([name, f"{seconds['plain']:.0f}", *speeds, over_jax, str(peak)])
        for way in own if name != "large_data_set" else ():
            ratios[way].append(own[way])
    means = [
        "Geometric mean, without the last",
        "",
        *(f"{geometric_mean(own):.1f}×" for own in ratios.values()),
        "",
        "",
    ]
    header = ["Function", "Plain, s", "A call for each step", "`scan`", "`scan` over warm JAX", "Our peak MB"]
    return Table(header, [*rows, means])


def search() -> Table:
    found = _json("benchmarks/search.json")
    rows = [
        ["Optuna's time over ours", f"{found['speed_ratio']:.1f}×"],
        ["The same, with the imports", f"{found['process_ratio']:.1f}×"],
        ["The test loss of our choices over that of Optuna's", f"{found['loss_ratio']:.2f}×"],
    ]
    return Table(["What", "Ratio"], rows)


def seconds() -> Table:
    sides = {}
    for row in (row for row in _json("benchmarks/results.json") if row["case"] in RECIPES):
        sides |= {(row["case"], "nofluke"): row["nofluke"], (row["case"], row["peer"]): row["other"]}
    rows = [
        [
            case,
            side
            + ("" if side == each["program"] else f" ({each['program']})")
            + ", projected" * bool(each["projected_from"]),
        ]
        + [
            "{:.4g} ({:.4g}-{:.4g})".format(each[f"{state}_seconds"], *each[f"{state}_range"])
            for state in ("cold", "warm")
        ]
        + [
            f"{each['cold_process_seconds']:.4g} / {each['warm_process_seconds']:.4g}",
            str(each["peak_mb"]),
            str(each["score"]),
        ]
        for (case, side), each in sides.items()
    ]
    return Table(
        ["Case", "Side", "Cold s (range)", "Warm s (range)", "Whole process, cold / warm", "Peak MB", "Median score"],
        rows,
    )


def breadth() -> Table:
    rows = [
        [row["what"], f"{row['seconds']:.3g}", str(row["peak_mb"] or "")]
        for row in _json("benchmarks/breadth.json")["timings"]
    ]
    return Table(["Command and input", "Seconds", "Peak MB"], rows)


_OF_RESULTS = (metrics, verdicts, tuning, claims, studies, same_twice)
_OF_BENCHMARKS = (calibration, headline, speed, ordinary, peers, seconds, against_plain, features, releases, breadth)
_OF_BENCHMARKS += (looks, own_loops, search)
TABLES = {each.__name__: each for each in (*_OF_RESULTS, *_OF_BENCHMARKS)}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def refreshed(text: str) -> str:
    """Call it in the repository's root."""

    def table(found: re.Match) -> str:
        content = TABLES[found[2]](*found[3].split())
        return found[1] + (content if isinstance(content, str) else content.markdown()) + found[4]

    return _MARKED.sub(table, text)


if __name__ == "__main__":
    os.chdir(ROOT)
    for page in pages():
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
