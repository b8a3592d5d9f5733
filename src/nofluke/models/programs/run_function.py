"""A `run` function: one replicate, from its seed and options to its scores."""

import sys
from functools import partial
from inspect import Parameter

from nofluke.compiler.group import Group
from nofluke.config.imports import load, named_files, option_names, parameters_of
from nofluke.config.objects import Source, unwrapped
from nofluke.config.training import Training
from nofluke.data.seeds import seed_libraries
from nofluke.environment import one_thread
from nofluke.errors import UserError
from nofluke.models.fixed_seeds.source_lines import Seeding, lines_of, reachable, seeding_in
from nofluke.models.fixed_seeds.torch_seeds import parameter_seeds
from nofluke.models.own_parameters import count_of, optimised_parameters
from nofluke.models.programs.curve_log import as_arrays, recording
from nofluke.models.programs.program import Program, ProgramJob, Reported, scores_in
from nofluke.training.learner import COMPILED, plain_loop

_LANES = 16  # replicates that one compiled step takes together


class RunFunction(Program):
    source: Source

    def option_names(self) -> list[str]:
        seed = self._seed_parameter().name
        if seed in self.arguments:
            raise UserError(f"`{seed}` is each replicate's own, so it cannot be an option")
        names = option_names(load(self.source), self.arguments)
        return [name for name in dict.fromkeys([*names, *self.arguments]) if name != seed]

    def check(self, training: Training, classes: bool) -> None:
        unfilled = set(self.option_names()) - self.arguments.keys()
        for parameter in parameters_of(load(self.source)):
            if parameter.name in unfilled and parameter.default is parameter.empty:
                raise UserError(f"{self.source} needs `{parameter.name}`: give it under `options`")

    def uses(self, training: Training) -> set[str]:
        return {"compile", "device"}

    def group(self, training: Training) -> int:
        return _LANES if training.compile else 1

    def imports(self, training: Training) -> list[Source]:
        return [self.source, "nofluke.compiler.step"]

    def files(self) -> list[str]:
        return named_files(self.arguments)

    def seeding(self, files: list[str]) -> Seeding:
        lines = lines_of(reachable(load(self.source), unwrapped(self.arguments)))
        return seeding_in(lines, own_seed=rf"\b(seed|{self._seed_parameter().name})\b")

    def run(self, job: ProgramJob) -> tuple[list[Reported], str]:
        shared = (load(self.source), unwrapped(job.arguments))
        group = Group(shared, compile=job.training.compile, device=job.training.device, on_alone=job.on_alone)
        had_torch = "torch" in sys.modules
        reported = group.run([partial(self._replicate, job, place) for place in range(len(job.seeds))])
        if "torch" in sys.modules and not had_torch:  # the function imported it, too late for it to be seeded
            with one_thread():
                return self.run(job)
        if group.compiled and not group.reasons:
            return reported, COMPILED
        return reported, plain_loop("; ".join(sorted(group.reasons)) or "it marks no step")

    def _replicate(self, job: ProgramJob, place: int) -> Reported:
        function, parameter, options = load(self.source), self._seed_parameter(), unwrapped(job.arguments[place])
        seed = job.seeds[place]
        seed_libraries(seed)  # code that forgets to use its seed is still repeatable
        with (
            job.watching(place),
            recording() as points,
            parameter_seeds() as seeds,
            optimised_parameters() as optimised,
        ):
            if parameter.kind == parameter.POSITIONAL_ONLY:
                returned = function(seed, **options)
            else:
                returned = function(**{parameter.name: seed}, **options)
        return Reported(scores_in(returned, str(self.source)), as_arrays(points), seeds, count_of(optimised))

    def _seed_parameter(self) -> Parameter:
        """Find the parameter for the seed: the one named `seed`, or else the first if that has no default."""
        function = load(self.source)
        if not callable(function):
            raise UserError(f"{self.source} is a {type(function).__name__}, not a function")
        named = [
            parameter
            for parameter in parameters_of(function)
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        seeds = [parameter for parameter in named if parameter.name == "seed"]
        seeds += [parameter for parameter in named[:1] if parameter.default is parameter.empty]
        if not seeds:
            raise UserError(f"{self.source} needs an argument `seed`, as in `def train(seed, width=32)`")
        return seeds[0]
