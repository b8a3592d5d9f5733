"""A lowered program can be read."""

import torch
from compiled import recorded

from nofluke.compiler.lower.printing import listing
from nofluke.compiler.program import program_of


def test_a_listing_has_a_line_for_each_instruction_and_call():
    lowered = program_of(recorded(lambda x: [(x * 3).digamma().sum(0)], [torch.ones(2, 5)]).trace).lowered
    lines = listing(lowered).splitlines()
    assert len(lines) == len(lowered.inputs) + len(lowered.instructions) + 1
    assert "t0[1] = mul(input1[1], 3)  # float32, 10" in lines
    assert any("= call aten.digamma.default(" in line for line in lines)
    assert lines[-1].startswith("return ")
