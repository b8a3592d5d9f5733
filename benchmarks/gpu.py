"""Train 1,024 replicates on a GPU, and check the first 16 against the CPU: `python -m benchmarks.gpu`."""

import json

import numpy as np
import safetensors.numpy
import torch

from nofluke.config.params import read_params
from nofluke.data.task import sample_replicate
from nofluke.pipeline.storage.runs import key
from nofluke.pipeline.workers.local import work
from nofluke.pipeline.workers.work_items import WorkItem
from nofluke.plan.sources import Sources
from nofluke.plan.variants import resolve_task, resolve_variant


def train(name, device, replicates):
    """Seconds, and each replicate's mean squared error."""
    params = read_params()
    variant = params.variants[name]
    study = params.studies[variant.study]
    variant = variant.model_copy(update={"training": variant.training | {"device": device}})
    spec, task = resolve_variant(name, variant, study, Sources()), resolve_task(study.data, study)[0]
    rows = {k: sample_replicate(task, study.seed, k, replicates) for k in range(replicates)}
    outcome = work(WorkItem(spec, 0, task.metadata(), rows))
    stored = safetensors.numpy.load(outcome.arrays)
    errors = [stored[key(0, k, "predictions", "test")] - rows[k]["test"].targets for k in rows]
    return outcome.seconds, np.mean(np.square(errors).reshape(replicates, -1), axis=1)


def main():
    train("positional_mlp", "cuda", 2)  # starts CUDA
    for name in ("positional_ramp", "positional_mlp", "positional_best"):
        (on_cpu, few), (on_gpu, many) = train(name, "cpu", 16), train(name, "cuda", 1024)
        row = {"variant": name, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        row |= {"cpu_seconds_for_16": on_cpu, "gpu_seconds_for_1024": on_gpu}
        print(json.dumps(row | {"cpu_mse": float(few.mean()), "gpu_mse_of_the_same": float(many[:16].mean())}))


if __name__ == "__main__":
    main()
