"""Marks a function as a step. Importing this loads no PyTorch."""

import sys
from collections.abc import Callable, Iterable
from functools import partial, reduce, update_wrapper
from typing import Any

from nofluke.compiler.options import Options
from nofluke.compiler.replicates.replicate import Steppers, compiling_replicate


class Step[**Arguments, Result]:
    """A function that `nofluke.step` has marked."""

    def __init__(self, function: Callable[Arguments, Result], options: Options = Options()) -> None:  # noqa: B008
        update_wrapper(self, function, updated=())
        self._function, self._options, self._steppers = function, options, Steppers()

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if stepper := self._stepper():
            return stepper.call(args, kwargs)
        return (self._options.instead or self._function)(*args, **kwargs)

    def scan(self, *columns: Iterable[Any]) -> Any:
        """Take a step for each row of the arguments, and stack the results along a new first axis.

        Args:
            columns: One tensor, array, range or list for each argument. As in `zip`, the shortest ends the scan.
        """
        return _scan(self, (), *columns)

    def _stepper(self) -> Any:
        """The running replicate's own, if it compiles its steps."""
        replicate, steppers = compiling_replicate(), self._steppers
        if replicate is None or not self._options.compiled:
            return None
        if replicate not in steppers.by_replicate:
            from nofluke.compiler.stepping.stepper import Stepper  # which loads PyTorch

            steppers.by_replicate[replicate] = Stepper(self._function, self._options, replicate)
            replicate.marked.add(steppers)
        return steppers.by_replicate[replicate]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        function: Any = self
        method: Any = partial(function, instance)
        method.scan = partial(_scan, self, (instance,))
        return method

    def __reduce__(self) -> Any:
        """Where it has taken its function's name, pickle would not find the function. A script's goes by value."""
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        found: Any = reduce(_attribute, name.split("."), sys.modules.get(module))
        if found is self and module != "__main__":
            return name
        return Step, (self._function, self._options)


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _scan(marked: Step[..., Any], bound: tuple[Any, ...], *columns: Iterable[Any]) -> Any:
    from nofluke.compiler.stepping.stacking import joined, stacked

    if not columns:
        raise TypeError("scan needs an argument to go through, such as torch.arange(steps)")
    if stepper := marked._stepper():
        return stepper.scan(bound, columns)
    return joined([stacked(marked(*bound, *row)) for row in zip(*columns, strict=False)])


def step[**Arguments, Result](function: Callable[Arguments, Result]) -> Step[Arguments, Result]:
    """Mark the step of a training loop, so that a study compiles it and takes it for many replicates at once.

    Outside a study, it is the plain function.

    Args:
        function: Any function or method of PyTorch code. It may change models and optimisers that it can reach.

    Returns:
        The same function, which also has `scan`.

    Example:
        @nofluke.step
        def update(x, y):
            optimizer.zero_grad()
            loss = mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        losses = update.scan(xs, ys)
    """
    return Step(function)
