"""A study's method, as a paragraph that an author can paste."""

from collections.abc import Iterator

from nofluke.data.no_data import NO_DATA
from nofluke.data.rows import Design
from nofluke.report import numbers, words
from nofluke.report.grammar import listing
from nofluke.stats.results import StudyResult
from nofluke.stats.suites import RANK

_SPLITS: dict[Design, str] = {
    "fresh": "Each replicate drew its own rows",
    "fixed": "All replicates were tested on the same rows",
    "finite": "Each replicate split the task's whole set of rows anew",
    "resplit": "Each replicate split the data set anew at random",
    "rolling": "Each replicate was a rolling origin, tested on rows that came after its training rows",
}


def methods(study: StudyResult) -> str:
    parts = _of_a_suite(study) if study.tasks else _of_one_task(study)
    tool = f"nofluke {study.versions.get('nofluke', '')}".strip()
    return " ".join([*parts, *_families(study), f"The study was run with {tool}."])


def _of_a_suite(study: StudyResult) -> Iterator[str]:
    yield f"We compared {listing(study.trained)} on {words.extent(study)} of each variant, from seed {study.seed}."
    for name, task in study.tasks.items():
        yield f"On {name}: {' '.join([*_replicates(task), *_searches(task), *_looks(task)])}"
    if study.metric == RANK:
        yield "The variants were ranked on each task, and the ranks were compared in pairs, with the task as the unit."
    else:
        yield f"The {_mean(study)} {study.metric} on each task was compared in pairs, with the task as the unit."
    yield _interval(study)


def _of_one_task(study: StudyResult) -> Iterator[str]:
    yield f"We compared {listing(study.trained)} over {words.extent(study)} each, from seed {study.seed}."
    yield from _replicates(study)
    yield from _searches(study)
    effect = "the ratio of two variants' geometric means" if _is_ratio(study) else "the mean of the paired differences"
    yield f"The metric was {study.metric} ({words.direction(study)}), and an effect is {effect}."
    yield _interval(study)
    if study.overlap:
        blocks = ", after neighbouring origins were averaged in five blocks" * (study.design == "rolling")
        yield f"Variances were corrected for the overlap of the splits (Nadeau and Bengio, 2003){blocks}."
    elif study.test_rows == "sample":
        yield "The variance that is due to the test rows was estimated by a block jackknife, and added to the seeds'."
    elif study.design == "fixed":
        yield "The intervals cover the seeds alone, and not the sampling of any test rows."
    yield from _looks(study)
    if diverged := sum(len(study.variants[name].diverged) for name in study.trained):
        yield f"Replicates that diverged, {diverged} in all, were kept and given the worst score seen."


def _replicates(study: StudyResult) -> Iterator[str]:
    if study.task == NO_DATA:
        yield "Each variant reported its own scores, and replicates were paired by giving all variants the same seeds."
        return
    sizes = f", with {study.rows['train']:,} training and {study.rows['test']:,} test rows" if study.rows else ""
    yield f"{_SPLITS[study.design]}{sizes}{' in the first' * bool(sizes and study.design == 'rolling')}."
    yield "Replicates were paired, so that all variants saw the same rows."


def _searches(study: StudyResult) -> Iterator[str]:
    chosen_by = f"{study.tune_metric or study.metric}{' on validation rows' * (study.task != NO_DATA)}"
    described: dict[str, list[str]] = {}
    for search in study.searches:
        tuning = search.tuning
        settings = listing([key.rpartition(".")[2] for key in tuning.trials[0].setting])
        source = "from a scrambled Sobol sequence" if tuning.ranges else "of a grid"
        if tuning.is_raced:
            how = f"raced by {chosen_by}, on replicates apart from those that are reported"
        else:
            how = f"and the best was chosen by {chosen_by}"
        described.setdefault(f"{settings} in {len(tuning.trials)} trials {source}, {how}", []).append(search.variant)
    for description, variants in described.items():
        yield f"For {listing(list(dict.fromkeys(variants)))} we searched over {description}."


def _interval(study: StudyResult) -> str:
    values = "the logarithms of the paired ratios" if _is_ratio(study) else "the paired differences"
    return f"A 95% interval is the smallest that holds both the t interval of {values} and Hall's (1992) for skew."


def _looks(study: StudyResult) -> Iterator[str]:
    if len(study.looks) > 1:
        yield (
            f"The replicates of open comparisons were doubled from {study.looks[0]:,} to at most {study.looks[-1]:,}, "
            f"and every interval was Bonferroni-corrected for those {len(study.looks)} looks."
        )


def _families(study: StudyResult) -> Iterator[str]:
    against = [found for found in study.decisive if found.family == "reference"]
    sizes = {
        f"against {listing(study.references)}": len(against),
        "against the baselines": len(study.decisive) - len(against),
        "named claims": len(study.claims),
    }
    sizes |= {f"effects of the settings of {name}": len(own.effects) for name, own in study.ablations.items()}
    if families := [f"{name} ({size})" for name, size in sizes.items() if size]:
        yield f"Intervals were Bonferroni-corrected within each family of comparisons: {listing(families)}."
    if study.margin and against:
        yield f"Two variants count as equivalent if the whole interval lies within {numbers.margin(against[0])}."


def _is_ratio(study: StudyResult) -> bool:
    return study.scales[study.metric].ratio


def _mean(study: StudyResult) -> str:
    return "geometric mean" if _is_ratio(study) else "mean"
