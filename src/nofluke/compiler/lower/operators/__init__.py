"""The table of operators. A lowering takes an operator's arguments, with views for tensors, and returns its results.

An operator that is not here is taken apart by PyTorch's own decomposition, if there is one.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import torch

from nofluke.compiler.lower.graph import common_dtype
from nofluke.compiler.lower.operators import (
    convolutions,
    indexing,
    normalisation,
    optimizers,
    pointwise,
    pooling,
    products,
    reductions,
    shapes,
)
from nofluke.compiler.lower.views import View

POINTWISE = pointwise.OPERATORS
_TABLES = (convolutions, indexing, normalisation, optimizers, pointwise, pooling, products, reductions, shapes)
OPERATORS: dict[str, Callable[..., Any]] = {name: each for table in _TABLES for name, each in table.OPERATORS.items()}


def entry_of(name: str) -> str:
    """An operator's in-place and `_foreach` forms share its entry in the table."""
    name = name.removeprefix("_foreach_")
    return name if name in OPERATORS else name.removesuffix("_")


@cache
def lowering_of(name: str) -> Callable[..., Any] | None:
    entry = entry_of(name)
    single = partial(_promoted, POINTWISE[entry]) if entry in POINTWISE else OPERATORS.get(entry)
    return partial(_for_each, single) if single and name.startswith("_foreach_") else single


def _promoted(lowering: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's promotion of types. Booleans are left, since some are masks, and each primitive promotes the rest."""
    values = (*arguments, *keywords.values())
    views = [value for value in values if isinstance(value, View) and value.dtype != torch.bool]
    if len({view.dtype for view in views}) <= 1:
        return lowering(*arguments, **keywords)
    # A tensor without axes takes the type of those with axes, unless it is of a higher kind.
    dtype = common_dtype([view for view in views if view.ndim])
    higher = [view.dtype for view in views if not view.ndim and not torch.can_cast(view.dtype, dtype)]
    dtype = reduce(torch.promote_types, higher, dtype)

    def typed(argument: Any) -> Any:
        return argument.to(dtype) if isinstance(argument, View) and argument.dtype != torch.bool else argument

    return lowering(*map(typed, arguments), **{key: typed(value) for key, value in keywords.items()})


def _for_each(lowering: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
    first, *others = arguments
    if isinstance(arguments[-1], View) and arguments[-1].size > 1:  # `addcdiv` may have its numbers in one tensor
        others[-1] = [arguments[-1].select(0, n) for n in range(arguments[-1].size)]
    count = len(first if isinstance(first, list) else others[0])
    return [
        lowering(*(each[n] if isinstance(each, list) else each for each in (first, *others)), **keywords)
        for n in range(count)
    ]
