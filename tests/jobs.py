"""Small jobs for a learner, without a project around them."""

import torch

from nofluke.config.training import Training
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.data.task import sample_replicate
from nofluke.models.user_network import UserNetwork
from nofluke.training.learner import Job


def own(model, **arguments):
    return UserNetwork(source=f"{model.__module__}:{model.__name__}", arguments=arguments)


def job_for(task, replicates=(0, 1), **training):
    rows = [sample_replicate(task, 0, k, 8) for k in replicates]
    seeds = [Seeds(0, k) for k in replicates]
    return Job(
        task.metadata(), Training(**training), seeds, [each["train"] for each in rows], [each["test"] for each in rows]
    )


def batches_of(job, place, epochs):
    """The row numbers of each of a replicate's batches, in the order that the trainer takes them."""
    stream, rows, size = job.seeds[place].rng("batches"), len(job.train[place]), job.training.batch_size
    orders = [stream.permutation(rows) for _ in range(epochs)]
    return [order[start : start + size] for order in orders for start in range(0, rows, size)]


def start_of(learner, job, place=0):
    """A replicate's model with its initial weights."""
    return learner.trainable(job, place).model


def by_hand(model, job, place, optimizer=None, loss=None, after_backward=None, after_step=None):
    """The loop that defines a result, written out. Returns the outputs for the test rows."""
    dtype, rows = list(model.parameters())[-1].dtype, job.train[place]

    def tensor(values):
        return torch.tensor(values, dtype=dtype if values.dtype.kind == "f" else None)

    def squared_error(outputs, targets):
        return torch.nn.functional.mse_loss(outputs.view_as(targets), targets)

    optimizer = optimizer or torch.optim.Adam(model.parameters(), job.training.lr)
    model.train()
    seed_libraries(job.seeds[place].integer("dropout"))
    for batch in batches_of(job, place, job.training.epochs):
        optimizer.zero_grad()
        (loss or squared_error)(model(tensor(rows.inputs[batch])), tensor(rows.targets[batch])).backward()
        for action in filter(None, (after_backward, optimizer.step, after_step)):
            action()
    with torch.no_grad():
        test = job.validation[place]
        return model.eval()(tensor(test.inputs)).numpy().reshape(test.targets.shape)


def method_of(fitted):
    (method,) = fitted.history.methods
    return method
