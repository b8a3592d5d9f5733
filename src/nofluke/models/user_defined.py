"""What the learners for users' own classes and functions share."""

from collections.abc import Callable
from math import prod
from typing import Any, Self

from pydantic import Field, model_validator

from nofluke.config.imports import accepted, load, named_files, option_names
from nofluke.config.objects import Source, unwrapped
from nofluke.config.training import Training
from nofluke.models.fixed_seeds.source_lines import Seeding, lines_of, reachable, seeding_in
from nofluke.training.learner import Job, Learner


class UserDefined(Learner):
    source: Source
    arguments: dict[str, Any]  # the variant's options
    same_start: bool = Field(True, exclude=True)  # the variant's setting

    @model_validator(mode="after")
    def _arguments_are_known(self) -> Self:
        self.option_names()
        return self

    def option_names(self) -> list[str]:
        return option_names(load(self.source), self.arguments)

    def imports(self, training: Training) -> list[Source]:
        return [*super().imports(training), self.source, "nofluke.compiler.step"]  # which its code may use

    def files(self) -> list[str]:
        return named_files(self.arguments)

    def code(self) -> list[Any]:
        return [load(self.source), unwrapped(self.arguments)]

    def seeding(self, files: list[str]) -> Seeding:
        return seeding_in(lines_of(reachable(*self.code())))

    def build(self, job: Job) -> Any:
        own = load(self.source)
        return own(**shape_arguments(own, job) | unwrapped(self.arguments))


def shape_arguments(source: Callable[..., Any], job: Job) -> dict[str, Any]:
    """The shapes that a user's class or function asks for."""
    return accepted(
        source,
        inputs=job.input_shape[-1],
        outputs=job.metadata.classes or prod(job.output_shape[-1:]),
        input_shape=job.input_shape,
        vocabulary=job.metadata.vocabulary,
    )
