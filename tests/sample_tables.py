"""A made-up table with every kind of column."""

import numpy as np
import pandas as pd


def shop(rows=120):
    rng = np.random.default_rng(0)
    size, colour = rng.uniform(1, 5, rows).round(2), rng.choice(["red", "green", "blue"], rows)
    return pd.DataFrame(
        {
            "order_id": rng.permutation(rows) + 1000,
            "code": [f"x{n:04x}" for n in rng.permutation(rows)],
            "size": np.where(rng.random(rows) < 0.05, np.nan, size),
            "colour": colour,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=rows), "D"),
            "planet": "Earth",
            "review": [" ".join(rng.choice(["good", "bad", "quick", "slow", "cheap", "dear"], 4)) for _ in range(rows)],
            "noise": rng.normal(size=rows).round(3),
            "price": (10 * size + 8 * (colour == "red") + rng.normal(size=rows)).round(4),
        }
    )
