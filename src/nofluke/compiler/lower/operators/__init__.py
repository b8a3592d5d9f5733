"""The table of operators. A lowering takes an operator's arguments, with views for tensors, and returns its results.

An operator that is not here is taken apart by PyTorch's own decomposition, if there is one.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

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

POINTWISE = pointwise.OPERATORS
_TABLES = (convolutions, indexing, normalisation, optimizers, pointwise, pooling, products, reductions, shapes)
OPERATORS: dict[str, Callable[..., Any]] = {name: each for table in _TABLES for name, each in table.OPERATORS.items()}


@cache
def lowering_of(name: str) -> Callable[..., Any] | None:
    """An operator's in-place and `_foreach` forms share its lowering."""
    if name.startswith("_foreach_"):
        single = lowering_of(name.removeprefix("_foreach_"))
        return single and partial(_for_each, single)
    return OPERATORS.get(name) or OPERATORS.get(name.removesuffix("_"))


def _for_each(lowering: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
    return [
        lowering(*(each[n] if isinstance(each, list) else each for each in arguments), **keywords)
        for n in range(len(arguments[0]))
    ]
