"""The one minibatch loop. It trains every replicate of a stack at once, each as if it were alone."""

import numpy as np
import torch

from nofluke.training.batches import Pool, Shuffler
from nofluke.training.learner import History, Job
from nofluke.training.losses import loss_for
from nofluke.training.stack import Stack
from nofluke.training.stepper import Stepper
from nofluke.training.stopping import EarlyStopping


def train(stack: Stack, job: Job) -> History:
    training = job.training
    loss = loss_for(training.loss, bool(job.problem.classes))
    pool = Pool(job.train, job.problem, stack.flat)
    shuffler = Shuffler(pool.sizes, training.batch_size, job.seeds)
    budget = np.full(len(job.seeds), training.steps or training.epochs * shuffler.steps_an_epoch)
    stepper = Stepper(stack, job, loss, pool, shuffler.batch_size, budget)
    stopper = EarlyStopping(stack, job, loss) if training.patience else None

    done, running = np.zeros_like(budget), np.ones(len(budget), dtype=bool)
    curves: list[list[float]] = [[] for _ in job.seeds]
    while running.any():
        steps = np.minimum(shuffler.steps_an_epoch, budget - done) * running
        epoch = shuffler.epoch()[: steps.max()]
        for start in range(0, len(epoch), stepper.steps_a_chunk):
            places = epoch[start : start + stepper.steps_a_chunk]
            within = np.arange(start, start + len(places))[:, None]
            stepper.take(places, done + within, active=within < steps)
            job.progress(float(np.mean((done + np.minimum(within[-1] + 1, steps)) / budget)))

        done += steps
        totals = stepper.collect_losses()
        for replicate in np.flatnonzero(steps):
            curves[replicate].append(totals[replicate] / steps[replicate])
        running &= (done < budget) & np.isfinite(totals)
        if stopper:
            running &= stopper.still_improving(ran=torch.from_numpy(steps > 0)).numpy()

    if stopper:
        stopper.restore_best()
    return History([np.array(curve, dtype=np.float32) for curve in curves], done.tolist(), stepper.method)
