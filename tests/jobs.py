"""Small jobs for a learner, without a project around them."""

from nofluke.config.recipe import Training
from nofluke.rows import Seeds
from nofluke.tasks.task import sample_replicate
from nofluke.training.learner import Job


def job_for(task, replicates=(0, 1), **training):
    rows = [sample_replicate(task, 0, k, 8) for k in replicates]
    seeds = [Seeds(0, k) for k in replicates]
    return Job(
        task.problem(), Training(**training), seeds, [each["train"] for each in rows], [each["test"] for each in rows]
    )


def batches_of(job, place, epochs):
    """The row numbers of each of a replicate's batches, in the order that the trainer takes them."""
    stream, rows, size = job.seeds[place].rng("batches"), len(job.train[place]), job.training.batch_size
    orders = [stream.permutation(rows) for _ in range(epochs)]
    return [order[start : start + size] for order in orders for start in range(0, rows, size)]
