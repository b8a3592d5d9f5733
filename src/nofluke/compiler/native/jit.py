"""Compile kernels to machine code. Each is compiled once in a process, whichever program asks for it."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from nofluke.compiler.native.kernels.builder import Function, Kernel


class Target(NamedTuple):
    """A processor. It decides how fast the code is, and never what it computes."""

    cpu: str
    features: str
    lanes: int  # float32 values in a vector register
    registers: int

    @property
    def fuses_multiply_add(self) -> bool:
        """Only old x86 processors do not. The kernels would call a slow library function for each one."""
        return "-fma" not in self.features.split(",")


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    lanes, registers = (16, 32) if "+avx512f" in features else (8, 16) if "+avx" in features else (4, 32)
    return Target(llvm.get_host_cpu_name(), features, lanes, registers)


_addresses: dict[tuple[Target, type, Kernel], int] = {}
_engines: list[Any] = []  # which own the machine code


def compiled(kernels: Iterable[Kernel], target: Target) -> list[int]:
    """The address of each."""
    keys = [(target, type(kernel), kernel) for kernel in kernels]
    if missing := [key for key in dict.fromkeys(keys) if key not in _addresses]:
        functions = [Function(f"kernel{n}") for n in range(len(missing))]
        for function, (_, _, kernel) in zip(functions, missing, strict=True):
            kernel.emit(function)
        declarations = sorted({line for function in functions for line in function.declarations})
        module = llvm.parse_assembly("\n".join([*declarations, *(function.text() for function in functions)]))
        engine = llvm.create_mcjit_compiler(module, _machine(target))
        engine.finalize_object()
        _engines.append(engine)
        for key, function in zip(missing, functions, strict=True):
            _addresses[key] = engine.get_function_address(function.name)
    return [_addresses[key] for key in keys]


@cache
def _set_up_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.set_option("nofluke", "-disable-lsr")  # a quarter of the time, and the loops already step their pointers


def _machine(target: Target) -> Any:
    """The kernels are written as they should run, so no optimisation pass is run over them."""
    _set_up_llvm()
    return llvm.Target.from_default_triple().create_target_machine(target.cpu, target.features, opt=1, jit=True)
