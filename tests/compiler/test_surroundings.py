"""A step sees each change in the Python around it, and none of what it does to the world is skipped or repeated."""

import array
import contextlib
import contextvars
import copy
import datetime
import io
import math
import os
import queue
import random
import sys
import tempfile
import threading
from collections import UserDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from groups import assert_as_written, assert_compiled_as_plain, assert_same, in_a_group, seeded
from torch import nn
from tqdm import tqdm
from training_functions import weighted

import nofluke


def changing(read, write):
    """The loss has a weight that the step reads, and that is set between its calls."""

    def train():
        (_, descend), losses = weighted(), []
        step = nofluke.step(lambda: descend(read()))
        for phase in (1, 2, 3):
            write(1 / phase)
            losses += [step() for _ in range(9)]
        return losses

    return train


class Rows(list):
    pass


class Settings(dict):
    pass


@pytest.mark.parametrize("holder", [Rows(), Settings(), nn.Parameter(torch.ones(1)), torch.ones(1)], ids=type)
def test_an_attribute_of_a_container_or_a_tensor(holder):
    holder.weight = 1.0
    assert_compiled_as_plain(changing(lambda: holder.weight, lambda value: setattr(holder, "weight", value)))


def test_an_environment_variable(monkeypatch):
    monkeypatch.setenv("WEIGHT", "1")
    train = changing(lambda: float(os.environ["WEIGHT"]), lambda value: os.environ.update(WEIGHT=str(value)))
    assert_same(in_a_group(train, [0])[0], [seeded(train, 0)], 5e-5)
    assert in_a_group(train, [0])[1].reasons == set()


def test_values_that_python_does_not_show(tmp_path):
    variable, file, packed = contextvars.ContextVar("weight"), tmp_path / "weight", array.array("d", [1])
    assert_as_written(changing(lambda: variable.get(), variable.set), "context variable")
    assert_as_written(changing(lambda: float(file.read_text()), lambda value: file.write_text(str(value))), "file", 1)
    assert_as_written(changing(lambda: packed[0], lambda value: packed.__setitem__(0, value)), "`packed`", 1)


HOOKS = {
    "of a gradient": lambda model: model[0].weight.register_hook(lambda gradient: -gradient),
    "after a gradient": lambda model: model[0].bias.register_post_accumulate_grad_hook(lambda own: reverse(own.grad)),
    "of a module": lambda model: model[1].register_forward_hook(lambda module, inputs, output: output / 2),
    "of every module": lambda _: nn.modules.module.register_module_forward_hook(lambda module, inputs, out: out / 2),
}


def reverse(gradient):
    gradient.neg_()


@pytest.mark.parametrize("hook", HOOKS)
def test_hooks_that_come_and_go(hook):
    def train():
        model, descend = weighted()
        step = nofluke.step(descend)
        for _ in range(2):
            step.scan(torch.ones(6))
            with HOOKS[hook](model):
                step.scan(torch.ones(6))
        return model

    assert_compiled_as_plain(train)


def writes_to_a_stream():
    (_, descend), stream = weighted(), io.StringIO()
    with contextlib.redirect_stdout(stream):
        nofluke.step(lambda weight: (descend(weight), sys.stdout.write("."))).scan(torch.ones(12))
    return len(stream.getvalue())


def saves_a_checkpoint():
    model, descend = weighted()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "last.pt")
        nofluke.step(lambda weight: (descend(weight), torch.save(model.state_dict(), path))).scan(torch.ones(12))
        return torch.load(path)


def fills_a_queue():
    (_, descend), losses = weighted(), queue.SimpleQueue()
    nofluke.step(lambda weight: losses.put(descend(weight).item())).scan(torch.ones(12))
    return [losses.get() for _ in range(losses.qsize())]


def starts_a_thread():
    model, descend = weighted()

    @nofluke.step
    def step(_):
        (thread := threading.Thread(target=descend)).start()
        thread.join()

    return step.scan(range(12)), model


def reads_the_date():
    step = nofluke.step(lambda _: datetime.datetime.now().timestamp())
    return len(step.scan(range(12)).unique())


def moves_a_progress_bar():
    (_, descend), bar = weighted(), tqdm(file=io.StringIO())
    nofluke.step(lambda weight: (descend(weight), bar.update())[0]).scan(torch.ones(12))
    return bar.n


def returns_a_tensor_that_changes_later():
    (_, descend), total = weighted(), torch.zeros(2)
    step = nofluke.step(lambda: (descend(), total))
    return [step() for _ in range(12)], total.add_(1)


def changes_part_of_an_array_through_a_tensor():
    row = torch.from_numpy((table := np.ones((2, 3)))[1])
    return nofluke.step(lambda _: (row.mul_(0.9).sum(), torch.from_numpy(table).sum())).scan(range(12))


def draws_by_a_bound_method():
    (_, descend), draw = weighted(), random.Random(0).random
    return nofluke.step(lambda _: descend(draw())).scan(range(12))


def makes_a_generator():
    _, descend = weighted()
    return nofluke.step(lambda _: descend(1 + 0 * np.random.default_rng().random())).scan(range(12))


AS_WRITTEN = {
    writes_to_a_stream: "stream",
    saves_a_checkpoint: "file",
    fills_a_queue: "queue",
    starts_a_thread: "thread",
    reads_the_date: "clock",
    moves_a_progress_bar: "`bar`",
    returns_a_tensor_that_changes_later: "return a copy",
    changes_part_of_an_array_through_a_tensor: "part of its memory",
    draws_by_a_bound_method: "`draw`",
    makes_a_generator: "generator",
}


@pytest.mark.parametrize("function", AS_WRITTEN)
def test_what_a_compiled_step_would_skip(function):
    assert_as_written(function, AS_WRITTEN[function])


@pytest.mark.parametrize(
    "weight",
    [
        lambda number: torch.linalg.cholesky(torch.eye(2) * (number - 3.5) / 20).sum(),
        lambda number: torch.linspace(0, 1, 20)[23 - number],
        lambda number: 1 / (number // 4),
        lambda number: math.log(number // 4),
    ],
)
def test_an_error_that_the_step_catches_is_not_taken_for_the_rule(weight):
    def train():
        _, descend = weighted()

        @nofluke.step
        def step(number):
            try:
                return descend(weight(number))
            except RuntimeError, IndexError, ZeroDivisionError, ValueError:
                return descend(0.5)

        return [step(number) for number in range(14)]

    results, group = in_a_group(train)
    assert_same(results, [seeded(train, seed) for seed in range(3)], 5e-5)
    assert not any("PyTorch's result" in reason for reason in group.reasons)


def records_that_the_step_can_reach_but_does_not_use():
    trainer = SimpleNamespace(descend=weighted()[1], by_step={}, rows=[], status="", bar=tqdm(file=io.StringIO()))
    step = nofluke.step(lambda: trainer.descend())
    for number in range(80):
        trainer.by_step[number] = step().item()
        trainer.rows.append([number, {"loss": trainer.by_step[number]}])
        trainer.status = f"step {number}"
        trainer.bar.update()
    return trainer.by_step


class Environment:
    def __init__(self):
        self.noise, self.steps, self.info = np.random.default_rng(0), 0, None

    def step(self, action):
        self.steps += 1
        self.info = {"steps": self.steps} if self.steps % 7 == 0 else None
        return self.noise.normal(action, 1, 3).astype(np.float32)


class Agent:
    def __init__(self):
        self.policy, self.environment, self.memory = nn.Linear(3, 1), Environment(), [None] * 10
        self.names = {str(number): number for number in range(5000)}

    @nofluke.step
    @torch.no_grad()
    def act(self, observation):
        return self.policy(torch.from_numpy(observation)).tanh().item()


def an_agent_that_holds_its_environment_and_its_memory():
    agent, observation, actions = Agent(), np.zeros(3, np.float32), []
    for number in range(300):
        actions.append(agent.act(observation))
        observation, agent.reward = agent.environment.step(actions[-1]), np.float32(actions[-1])
        agent.memory[number % 10], agent.last = (torch.tensor(observation), number % 3 == 0), {"seen": observation}
    return actions


def an_object_that_keeps_changing_and_is_used_later():
    (_, descend), trainer = weighted(), SimpleNamespace(late=False, state=SimpleNamespace())
    step, losses = nofluke.step(lambda: descend(trainer.state.weight if trainer.late else 1.0)), []
    for number in range(160):
        trainer.late = number >= 80
        if not trainer.late:
            trainer.state = SimpleNamespace(weight=1 / (1 + number))
        losses.append(step())
    return losses


def a_batch_in_a_variable_of_the_loop():
    (model, descend), losses, batch = weighted(), [], None
    step = nofluke.step(lambda: descend(batch["weight"] * model(batch["x"]).sigmoid().mean()))
    for number in range(200):
        batch = {"x": torch.randn(2, 3), "weight": random.random()}
        if number % 3 == 2:
            batch["weight"] = 0.5
        losses.append(step())
    return losses


def batches_in_a_mapping_of_a_library():
    model, descend = weighted()
    step = nofluke.step(lambda batch: descend(model(batch["x"]).sigmoid().mean()))
    return [step(UserDict(x=torch.randn(2, 3))) for _ in range(60)]


def a_text_that_the_step_reads_and_sets():
    (_, descend), state = weighted(), SimpleNamespace(phase="", last="")

    @nofluke.step
    def step():
        state.last = "stepped"
        return descend({"warm": 0.1, "full": 1.0}[state.phase])

    seen = []
    for state.phase in ["warm"] * 20 + ["full"] * 20:
        state.last = "stepped" if state.phase == "warm" else "waiting"
        seen.append((step(), int(state.last == "stepped")))
    return seen


def numpy_tables_and_a_replay_buffer():
    (model, descend), buffer = weighted(), np.zeros((100_000, 3), np.float32)
    rates, losses = np.linspace(1, 0, 40), np.zeros(40)

    @nofluke.step
    def step(number, rows):
        losses[number] = descend(rates[number] * model(torch.from_numpy(buffer[rows])).mean().sigmoid()).item()

    for number in range(40):
        buffer[number] = np.random.normal(size=3)
        step(number, np.random.randint(number + 1, size=4))
    return losses, model


def an_array_that_numpy_computes_with():
    (_, descend), weights = weighted(), np.ones(3)
    step = nofluke.step(lambda _: descend(float(np.median(weights))))
    return [(step.scan(range(20)), weights.fill(0.5)) for _ in range(2)]


def an_array_and_a_text_that_go_straight_to_pytorch():
    (_, descend), weights, rounding = weighted(), np.full(3, 2.5, np.float32), "floor"
    step = nofluke.step(lambda _: descend(torch.from_numpy(weights).div(-1, rounding_mode=rounding).mean() / -4))
    losses = step.scan(range(20))
    rounding = "trunc"
    return losses, step.scan(range(20))


def a_copy_of_the_best_weights():
    (model, descend), best, kept = weighted(), math.inf, None

    @nofluke.step
    def step():
        nonlocal best, kept
        if (loss := descend().item()) < best:
            best, kept = loss, copy.deepcopy(model.state_dict())

    return [(step(), kept) for _ in range(14)]


def a_built_in_function_that_differs_between_replicates():
    (_, descend), function = weighted(), [torch.tanh, torch.cos][torch.initial_seed() % 2]
    return nofluke.step(lambda weight: descend(function(weight))).scan(torch.ones(12))


@pytest.mark.parametrize(
    "function",
    [
        records_that_the_step_can_reach_but_does_not_use,
        an_agent_that_holds_its_environment_and_its_memory,
        an_object_that_keeps_changing_and_is_used_later,
        batches_in_a_mapping_of_a_library,
        a_batch_in_a_variable_of_the_loop,
        a_text_that_the_step_reads_and_sets,
        numpy_tables_and_a_replay_buffer,
        an_array_that_numpy_computes_with,
        an_array_and_a_text_that_go_straight_to_pytorch,
        a_copy_of_the_best_weights,
        a_built_in_function_that_differs_between_replicates,
    ],
)
def test_it_is_compiled(function):
    assert_compiled_as_plain(function)


LIBRARY = """
steps, SCALE = 0, 2

def ramp():
    global steps
    steps += 1
    return min(steps / 10, 1)

class Scaled:
    def outer(self, weight):
        return int(2.5) * self.inner(weight) / 2

    def inner(self, weight):
        return weight / SCALE if isinstance(SCALE, int) else 0
"""


@pytest.fixture(params=["own", "site-packages"])
def library(request, tmp_path, monkeypatch):
    (folder := tmp_path / request.param).mkdir()
    (file := folder / "ramps.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield __import__(file.stem)
    del sys.modules["ramps"]


IMPORTS_WITHIN = """
def restart():
    import ramps
    ramps.steps = 0

def weight():
    from ramps import ramp
    return ramp()
"""


def test_a_counter_in_a_module_that_the_step_imports(library):
    exec(IMPORTS_WITHIN, script := {})
    restart, weight = script["restart"], script["weight"]

    def train():
        restart()
        _, descend = weighted()
        return nofluke.step(lambda _: descend(weight())).scan(range(30)), weight()

    assert_compiled_as_plain(train)


@pytest.mark.parametrize("read", [lambda module: module.SCALE, lambda module: vars(module)["SCALE"]])
def test_a_setting_in_a_module_that_a_variable_holds(library, read):
    train = changing(lambda: read(library), lambda value: setattr(library, "SCALE", value))
    results, group = in_a_group(train, [0])
    assert_same(results, [seeded(train, 0)], 5e-5)
    assert group.reasons == set()


def test_recording_leaves_a_module_as_it_was(library):
    def train():
        (_, descend), scaled = weighted(), kind()
        return nofluke.step(lambda weight: descend(scaled.outer(weight))).scan(torch.ones(12))

    kind, names = library.Scaled, set(vars(library))
    assert_compiled_as_plain(train)
    assert set(vars(library)) == names
