"""A seeded sample of PyTorch's own test cases. Importing them changes PyTorch, so they have their own process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="each operator is tried in a forked process")
def test_a_sample_of_operators_modules_and_optimisers_gives_what_pytorch_gives():
    command = [sys.executable, "-m", "pytorch_suites", "--sample", "0"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = {suite: int(count) for suite, count in re.findall(r"(\w+): (\d+) cases", done.stdout)}
    assert cases["op_db"] > 100
    assert cases["module_db"] > 20
    assert cases["optim_db"] > 5
