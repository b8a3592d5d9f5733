"""A lowered program as text, for people who work on the compiler."""

from collections import Counter

from nofluke.compiler.lower.instructions import Lowered
from nofluke.compiler.lower.views import Buffer, View


def listing(lowered: Lowered) -> str:
    """One line for each instruction: its output, its primitive, its inputs, and the lengths of its loops.

    `t3[8; 4, 1]` is the buffer `t3` from element 8 on, with strides of 4 and 1 along those loops.
    """
    names = {buffer: f"state{n}" for n, buffer in enumerate(lowered.state)}
    names |= {buffer: f"input{n}" for n, buffer in enumerate(lowered.inputs)}
    lines = [f"{name}: {_type(buffer)}[{buffer.size}]" for buffer, name in names.items()]
    counts = Counter[str]()

    def shown(view: View) -> str:
        if view.buffer.literal is not None:
            return f"{view.buffer.literal:.7g}"
        if view.buffer not in names:
            kind = "t" if view.buffer.constant is None else "constant"
            names[view.buffer] = f"{kind}{counts[kind]}"
            counts[kind] += 1
        start = f"{view.offset}; " if view.offset else ""
        return f"{names[view.buffer]}[{start}{', '.join(map(str, view.strides))}]"

    for step in lowered.instructions:
        if step.invocation:
            outputs, inputs = (", ".join(map(shown, views)) for views in ((step.output, *step.results), step.inputs))
            lines.append(f"{outputs} = call {step.invocation.operator}({inputs})")
            continue
        formula = f"{shown(step.output)} = {step.primitive}({', '.join(map(shown, step.inputs))})"
        lines.append(f"{formula}  # {_type(step.output.buffer)}, {' x '.join(map(str, step.output.shape)) or 'once'}")
    return "\n".join([*lines, f"return {', '.join(map(shown, lowered.outputs))}"])


def _type(buffer: Buffer) -> str:
    return str(buffer.dtype).removeprefix("torch.")
