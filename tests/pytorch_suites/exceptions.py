"""The samples that are not held to the usual checks, and why."""

from pytorch_suites.checks import extremes, one_nan, ties

LEFT_TO_PYTORCH = {
    "hash_tensor",  # it gives uint64
    "sparse.mm.reduce",  # its kernel gives other results when no gradient is asked for, as in a call
}

_POLYNOMIALS = [f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"]
_POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]

# Each operator's own samples are still compared, and so are any other hard values.
UNFIT_VALUES = {
    # A running variance of exactly -eps, which gives infinity or NaN by the order of the arithmetic.
    **dict.fromkeys(["native_batch_norm", "_native_batch_norm_legit", "nn.functional.batch_norm"], (ties,)),
    # PyTorch checks that a quantile is between 0 and 1 only when no dispatch mode is active.
    **dict.fromkeys(["quantile", "nanquantile"], (ties, one_nan)),
    # PyTorch's kernels take as many turns as the degree, or as a negative argument is far from zero.
    **{f"special.{name}": (extremes,) for name in (*_POLYNOMIALS, "zeta")},
    # PyTorch's own backward kernel crashes.
    **dict.fromkeys(["grid_sampler_2d", "nn.functional.grid_sample"], (one_nan,)),
    # The gradient at a NaN is finite by the formula that PyTorch takes under a dispatch mode, and NaN by its other one.
    **dict.fromkeys(["prod", "masked.prod"], (one_nan,)),
}
