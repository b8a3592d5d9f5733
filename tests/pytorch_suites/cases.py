"""The samples of `op_db` and `module_db`, as functions of tensors."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from compiled import with_gradients
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# Importing the samples freezes the backend flags, which recording sets.
torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
# A step that sets the seed is left to PyTorch, and the samples of random operators would all do so.
common_methods_invocations.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)

MOST_VALUES = 20_000
# These give memory that nothing has written, or need a GPU.
UNDEFINED = ("empty", "new_empty", "resize", "jiterator", "as_strided.partial_views")
# These or their gradients are differences from 1, in which one unit in the last place is much of a small result.
CANCELLING = ("tanh", "sigmoid", "special.ndtr")
# float32 is tried on every sample. The other types take the same paths, so a few samples are enough.
SAMPLES = {torch.float32: None, torch.float64: 3, torch.int64: 3, torch.int32: 2, torch.bool: 2, torch.uint8: 1}
SAMPLES |= {torch.bfloat16: 1, torch.complex64: 1}


class Case(NamedTuple):
    function: Callable
    inputs: list
    module: torch.nn.Module | None = None
    elementwise: bool = False
    by_value: bool = False  # whether each value is judged by its own size, and not by its output's largest


def operator_suite():
    """For each name, a function that gives its cases."""
    operators = [op for op in common_methods_invocations.op_db if not op.full_name.startswith(UNDEFINED)]
    return {op.full_name: partial(operator_cases, op) for op in operators}


def module_suite():
    return {info.name: partial(module_cases, info) for info in module_db}


def operator_cases(op):
    for dtype, count in SAMPLES.items():
        if dtype not in op.supported_dtypes("cpu"):
            continue
        differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        differentiable &= dtype.is_floating_point or dtype.is_complex
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
        for sample in islice((samples[n] for n in torch.randperm(len(samples))), count):
            case = case_of(op.op, (sample.input, *sample.args), sample.kwargs)
            elementwise = isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)
            broadcasts = len({x.shape for x in case.inputs}) > 1  # and then a gradient is a sum
            yield case._replace(
                elementwise=elementwise, by_value=elementwise and not broadcasts and op.name not in CANCELLING
            )


def module_cases(info):
    for training in (True, False) if info.train_and_eval_differ else (True,):
        for sample in info.module_inputs_func(info, "cpu", torch.float32, requires_grad=True, training=training):
            if given := sample.forward_input:
                module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
                if info.is_lazy:
                    module(*given.args, **given.kwargs)
                yield case_of(module.train(training), given.args, given.kwargs, module)


def case_of(function, args, kwargs, module=None):
    """The dense tensors among the arguments are the inputs. It gives the results, and the gradients of their sum."""
    leaves, structure = tree_flatten((args, kwargs))
    places = [n for n, leaf in enumerate(leaves) if is_dense(leaf)]

    def call(*inputs):
        given = list(leaves)
        for place, tensor in zip(places, inputs, strict=True):
            given[place] = tensor if leaves[place].requires_grad else tensor.detach()
        args, kwargs = tree_unflatten(given, structure)
        results = tree_leaves(function(*args, **kwargs))
        return [result.to_dense() for result in results if torch.is_tensor(result) and result.numel()]

    parameters = [weight for weight in module.parameters() if weight.numel()] if module else []
    return Case(with_gradients(call, parameters), [leaves[n].detach() for n in places], module)


def is_dense(value):
    return torch.is_tensor(value) and value.layout == torch.strided and value.numel() > 0
