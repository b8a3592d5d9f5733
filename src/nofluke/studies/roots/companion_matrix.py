"""Polynomial roots as the eigenvalues of the companion matrix. It learns nothing, and shows the ceiling."""

import numpy as np

from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.models.polynomials import by_degree
from nofluke.training.learner import Fitted, Job, Learner


class CompanionMatrix(Learner):
    def fit(self, job: Job) -> Fitted:
        if len(job.output_shape) != 2 or job.input_shape != (job.output_shape[0] + 1,):
            raise UserError("companion_matrix is for the roots task")
        channels = job.output_shape[1]
        return Fitted(lambda rows: [solve(each.inputs)[..., :channels] for each in rows], lambda: solve)


def solve(coefficients: Array) -> Array:
    """[rows, max_degree, 2]: the sorted roots, and a flag that is 1 on padding."""
    outputs = np.zeros((len(coefficients), coefficients.shape[1] - 1, 2), dtype=np.float32)
    for degree, rows, monic in by_degree(coefficients):
        companion = np.tile(np.eye(degree, k=-1), (len(monic), 1, 1))
        companion[:, 0] = -monic[:, 1:]
        outputs[rows, :degree, 0] = np.sort(np.linalg.eigvals(companion).real, axis=1)
        outputs[rows, degree:, 1] = 1
    return outputs
