"""Run PyTorch's samples through the compiler. In `tests`: `python -m pytorch_suites [--sample SEED] [NAME ...]`."""

import argparse
import multiprocessing
import os
import random
import resource
import sys
import warnings
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice

import torch
from compiled import MACHINES

from pytorch_suites.cases import MOST_VALUES, module_suite, operator_suite
from pytorch_suites.checks import CRASHED, DIFFERENT, REFUSED, SAME, SHAPED_BY_DATA, SKIPPED, check
from pytorch_suites.exceptions import LEFT_TO_PYTORCH, UNFIT_VALUES
from pytorch_suites.optimizers import optimizer_suite

SUITES = {"op_db": operator_suite(), "module_db": module_suite(), "optim_db": optimizer_suite()}
SAMPLE = {"op_db": 60, "module_db": 12, "optim_db": 3}  # names, with this many cases of each:
SAMPLED_CASES = 3
MOST_SECONDS = 120  # for one name, after which it counts as crashed


def examine(suite, name, most):
    """The worst verdict among a name's cases, what went wrong, and the number of cases that ran."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # LAPACK prints a line for each NaN that it is given
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    torch.manual_seed(seed := zlib.crc32(name.encode()))
    cases = list(SUITES[suite][name]())
    if suite != "optim_db":
        cases = [case for case in cases if 0 < sum(x.numel() for x in case.inputs) <= MOST_VALUES]
    random.Random(seed).shuffle(cases)
    problems, count = {}, 0
    for case, machine in zip(islice(cases, most), cycle(MACHINES)):
        if suite == "optim_db":
            verdict, problem = case.check()
        else:
            verdict, problem = check(case, machine, UNFIT_VALUES.get(name, ()))
            problem += f" ({machine}, {[(x.dtype, *x.shape) for x in case.inputs[:3]]})"
        problems.setdefault(verdict, problem)
        count += verdict != SKIPPED
    verdict = next((verdict for verdict in (DIFFERENT, REFUSED, SHAPED_BY_DATA, SAME) if verdict in problems), SKIPPED)
    return verdict, problems.get(verdict), count


def in_own_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(examine, *arguments).result()
        except Exception as error:
            return CRASHED, repr(error)[:200], 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of suites, operators, modules or optimisers; by default all")
    parser.add_argument("--sample", type=int, metavar="SEED", help="only a few names of each suite, and of their cases")
    options = parser.parse_args()
    if unknown := set(options.names).difference(SUITES, *SUITES.values()):
        parser.error(f"no suite has {unknown.pop()}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failed = False
    for suite, entries in SUITES.items():
        names = [name for name in entries if not options.names or {name, suite} & set(options.names)]
        if options.sample is not None:
            names = random.Random(options.sample).sample(names, min(SAMPLE[suite], len(names)))
        verdicts, cases = Counter(), 0
        for name in names:
            verdict, problem, count = in_own_process(suite, name, None if options.sample is None else SAMPLED_CASES)
            verdicts[verdict] += 1
            cases += count
            failed |= verdict in (DIFFERENT, CRASHED) or (verdict == REFUSED and name not in LEFT_TO_PYTORCH)
            if verdict != SAME:
                print(f"{verdict}: {name}" + (f": {problem}" if verdict not in (SKIPPED, SHAPED_BY_DATA) else ""))
                sys.stdout.flush()
        if names:
            print(f"{suite}: {cases} cases, {dict(verdicts)}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
