"""Compile a recorded step to machine code with PyTorch's AOTInductor, once for each machine."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule

from nofluke.config.recipe import Training
from nofluke.environment import CACHE
from nofluke.training.replay import Step, aten, record

# Compiling takes 15 to 30 s and saves a fraction of a millisecond a step, on a model that is all overhead.
_FEWEST_STEPS = 50_000
_MOST_PARAMETERS = 2_000

_OPTIONS = {
    "cpp.threads": 1,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,  # spares several trial compilations
    "cpp.use_decompose_tanh": True,
    "cpp.enable_floating_point_contract_flag": "fast",
    "assert_indirect_indexing": False,
    # Small intermediates are cheaper to keep than to compute again, and cheapest on the stack.
    "realize_opcount_threshold": 4,
    "realize_reads_threshold": 2,
    "aot_inductor.allow_stack_allocation": True,
    "aot_inductor.precompile_headers": False,
}


def should_compile(training: Training, steps: int, parameters: int) -> bool:
    """Never decided by timing or by what is cached, since compiling changes rounding."""
    repays = steps >= _FEWEST_STEPS and parameters <= _MOST_PARAMETERS
    possible = sys.platform == "linux" and training.device == "cpu" and shutil.which(os.environ.get("CXX", "g++"))
    return bool(possible) and (repays if training.compile is None else training.compile)


def compiled(step: Step, example: tuple[Tensor, ...]) -> Step | None:
    """None if the compiler is too old, lacks headers or fails otherwise."""
    graph = record(
        step, example, {aten.bmm.default: _bmm, aten.baddbmm.default: lambda bias, *pair: bias + _bmm(*pair)}
    )
    package = CACHE / "steps" / f"{_fingerprint(graph, example)}.pt2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(package.with_suffix(".lock")):
        try:
            if not package.is_file():
                _build(graph, example, package)
        except (RuntimeError, subprocess.SubprocessError):
            return None
    runner = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return lambda *arguments: runner.run(arguments)  # type: ignore[arg-type]


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    """As a sum of products, which fuses with its neighbours where a call to BLAS would not."""
    return (left.unsqueeze(-1) * right.unsqueeze(1)).sum(2)


def _fingerprint(graph: GraphModule, example: tuple[Tensor, ...]) -> str:
    constants = [getattr(graph, str(node.target)).tolist() for node in graph.graph.find_nodes(op="get_attr")]
    layouts = [(each.shape, each.stride(), each.dtype) for each in example]
    machine = (torch.__version__, platform.node(), torch.backends.cpu.get_cpu_capability())
    return hashlib.sha256(repr((graph.code, constants, layouts, machine, _OPTIONS)).encode()).hexdigest()[:32]


def _build(graph: GraphModule, example: tuple[Tensor, ...], package: Path) -> None:
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.utils import fresh_cache
    from torch.utils import cpp_extension

    with (
        tempfile.TemporaryDirectory(dir=package.parent) as folder,
        fresh_cache(),
        # PyTorch leaves this path unquoted in the linker's command, where a space would split it.
        patch.object(cpp_extension, "TORCH_LIB_PATH", shlex.quote(cpp_extension.TORCH_LIB_PATH)),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        program = torch.export.export(graph, tuple(each.clone() for each in example))
        draft = aoti_compile_and_package(program, package_path=f"{folder}/step.pt2", inductor_configs=dict(_OPTIONS))
        Path(draft).replace(package)
