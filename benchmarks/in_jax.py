"""The recipes as `jit(vmap(scan))`, with the same shortcuts in the arithmetic that nofluke takes.

Initial weights and batch orders come from NumPy, which is faster than compiling them.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def _fit(initial, forward, loss, trial, replicates, dropped=0):
    training = trial.training
    rngs = [np.random.default_rng(seed) for seed in replicates]
    inputs, targets, test = (
        np.stack([getattr(splits[name], part) for splits in replicates.values()]).astype(np.float32)
        for name, part in (("train", "inputs"), ("train", "targets"), ("test", "inputs"))
    )
    starts = [initial(rng) for rng in rngs]
    shapes = {name: np.shape(value) for name, value in starts[0].items()}
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])
    flat = np.stack([np.concatenate([np.ravel(each) for each in start.values()]) for start in starts]).astype(
        np.float32
    )
    rows, size, (first, second) = inputs.shape[1], training.batch_size, training.betas

    def named(flat):
        return {
            name: part.reshape(shape)
            for (name, shape), part in zip(shapes.items(), jnp.split(flat, ends[:-1]), strict=True)
        }

    @partial(jax.jit, donate_argnums=0)
    @jax.vmap
    def epoch(state, inputs, targets, order, bits):
        def step(state, batch):
            flat, mean, square, count = state
            x, y, real, bits = batch
            gradient = jax.grad(lambda flat: loss(forward(named(flat), x, bits) - y, y, real))(flat)
            mean, square = first * mean + (1 - first) * gradient, second * square + (1 - second) * gradient**2
            count += 1
            flat -= training.lr / (1 - first**count) * mean / (jnp.sqrt(square / (1 - second**count)) + training.eps)
            return (flat, mean, square, count), None

        return jax.lax.scan(step, state, (inputs[order], targets[order], order >= 0, bits))[0]

    state = (flat, np.zeros_like(flat), np.zeros_like(flat), np.zeros(len(flat), np.float32))
    inputs, targets, steps = jnp.asarray(inputs), jnp.asarray(targets), -(-rows // size)
    for _ in range(training.epochs):
        order = np.full((len(rngs), steps * size), -1, np.int32)
        order[:, :rows] = [rng.permutation(rows) for rng in rngs]
        bits = np.stack([rng.bit_generator.random_raw((steps, dropped // 4)).view(np.uint16) for rng in rngs])
        state = epoch(state, inputs, targets, order.reshape(len(rngs), steps, size), bits)
    return list(np.asarray(jax.jit(jax.vmap(lambda flat, x: forward(named(flat), x, None)))(state[0], test)))


def _uniform(rng, bound, *shape):
    return rng.uniform(-bound, bound, shape)


def transformer(trial, replicates):
    def dense(rng, name, inputs, outputs):
        return {name: _uniform(rng, inputs**-0.5, inputs, outputs), f"{name}_b": _uniform(rng, inputs**-0.5, outputs)}

    def initial(rng):
        layer = {"qkv": _uniform(rng, (6 / 16) ** 0.5, 4, 12), "qkv_b": np.zeros(12), **dense(rng, "out", 4, 4)}
        layer |= {"out_b": np.zeros(4), **dense(rng, "up", 4, 10), **dense(rng, "down", 10, 4)}
        layer |= {"norm1": np.ones(4), "norm1_b": np.zeros(4), "norm2": np.ones(4), "norm2_b": np.zeros(4)}
        head = dense(rng, "a", 24, 10) | dense(rng, "b", 10, 10) | dense(rng, "c", 10, 1)
        layers = {f"{n}{name}": value for n in "01" for name, value in layer.items()}
        return {"w": _uniform(rng, 0.01, 6, 4), "w_b": np.zeros((6, 1)), **layers, **head}

    def forward(p, x, bits):
        used = 0

        def drop(x):
            nonlocal used
            used += x.size
            return x if bits is None else x * (bits[used - x.size : used].reshape(x.shape) >= 6553) / 0.9

        def linear(name, x):
            return x @ p[name] + p[f"{name}_b"]

        def norm(name, x):
            centred = x - x.mean(-1, keepdims=True)
            return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * p[name] + p[f"{name}_b"]

        h = x[..., None] * p["w"] + p["w_b"] + np.arange(24, dtype=np.float32).reshape(6, 4) * (0.01 / 24)
        for n in "01":
            q, k, v = jnp.moveaxis(linear(f"{n}qkv", h).reshape(-1, 6, 3, 2, 2), 2, 0)
            weights = drop(jax.nn.softmax((q[:, :, None] * k[:, None]).sum(-1) * 0.5**0.5, axis=2))
            mixed = (weights[..., None] * v[:, None]).sum(2).reshape(h.shape)
            h = norm(f"{n}norm1", h + drop(linear(f"{n}out", mixed)))
            h = norm(f"{n}norm2", h + drop(linear(f"{n}down", drop(jax.nn.relu(linear(f"{n}up", h))))))
        return linear("c", jnp.tanh(linear("b", jnp.tanh(linear("a", h.reshape(-1, 24))))))[:, 0]

    def mse(errors, targets, real):
        return (errors**2 * real).sum() / real.sum()

    return _fit(initial, forward, mse, trial, replicates, dropped=2 * 180 * trial.training.batch_size)


def attention(trial, replicates):
    width = trial.options["width"]

    def initial(rng):
        bound = (12 / (width * (width - 1))) ** 0.5
        dense = {name: rng.normal(size=width) for name in ("lift", "lift_b", "read")}
        return dense | {"read_b": rng.normal(), "a": _uniform(rng, bound, width, width)}

    def forward(p, x, bits):
        z = jnp.tanh(p["lift"][:, None, None] * x[..., 0].T + p["lift_b"][:, None, None])  # [width, time, rows]
        lower = jnp.tril(p["a"], -1)
        weighted = jnp.tensordot(lower - lower.T, z, 1)
        c10, c20, c21 = ((z[:, i] * weighted[:, j]).sum(0) for i, j in ((1, 0), (2, 0), (2, 1)))
        r0, r1, r2 = (p["read"][:, None, None] * z).sum(0)
        once = (r1 * c10 + r2 * c20, r2 * c21 - r0 * c10, -(r0 * c20 + r1 * c21))
        twice = -(once[0] * c20 + once[1] * c21)
        return (r2 + 2 * (twice - once[2]) / (1 + c10**2 + c20**2 + c21**2) + p["read_b"])[:, None, None]

    def relative(errors, targets, real):
        return jnp.sqrt((errors[:, 0, 0] ** 2 * real).sum() / (targets[:, 0, 0] ** 2 * real).sum())

    return _fit(initial, forward, relative, trial, replicates)


def lstm(trial, replicates):
    steps, channels = next(iter(replicates.values()))["train"].targets.shape[1:]

    def initial(rng):
        def layer(name, inputs):
            orthogonal = np.linalg.qr(rng.normal(size=(512, 128)))[0].T
            kernel = _uniform(rng, (6 / (inputs + 512)) ** 0.5, inputs, 512)
            return {name: kernel, f"{name}_r": orthogonal, f"{name}_b": np.repeat([0, 1, 0, 0], 128)}

        out = {"out": _uniform(rng, (6 / (128 + channels)) ** 0.5, 128, channels), "out_b": np.zeros(channels)}
        return layer("encoder", 1) | layer("decoder", 128) | out

    def run(projected, recurrent):
        states, cell = [], 0
        for each in projected:
            enter, forget, candidate, leave = jnp.split(each + states[-1] @ recurrent if states else each, 4, axis=-1)
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
            states.append(jax.nn.sigmoid(leave) * jnp.tanh(cell))
        return states

    def forward(p, x, bits):
        summary = run(x.T[..., None] * p["encoder"] + p["encoder_b"], p["encoder_r"])[-1]
        states = run([summary @ p["decoder"] + p["decoder_b"]] * steps, p["decoder_r"])
        return jnp.stack(states, axis=1) @ p["out"] + p["out_b"]

    def mae(errors, targets, real):
        return (jnp.abs(errors).mean((1, 2)) * real).sum() / real.sum()

    return _fit(initial, forward, mae, trial, replicates)


def last_digit(trial, replicates):
    @jax.jit
    @jax.vmap
    def epoch(weights, inputs, targets, order):
        def step(weights, example):
            x, y = example
            z = jax.nn.sigmoid((weights * x).sum(1))
            return weights - 2 * trial.training.lr * ((z - y) * z * (1 - z))[:, None] * x, None

        return jax.lax.scan(step, weights, (inputs[order], targets[order]))[0]

    rngs, train = [np.random.default_rng(seed) for seed in replicates], [each["train"] for each in replicates.values()]
    inputs = jnp.asarray(np.float32([rows.inputs / 10 + 0.05 for rows in train]))
    targets = jnp.asarray(np.float32([np.where(np.eye(10)[rows.targets], 0.99, 0.01) for rows in train]))
    weights = np.float32([rng.normal(0, inputs.shape[2] ** -0.5, (10, inputs.shape[2])) for rng in rngs])
    for _ in range(trial.training.epochs):
        weights = epoch(weights, inputs, targets, np.int32([rng.permutation(inputs.shape[1]) for rng in rngs]))
    return [
        (each["test"].inputs / 10 + 0.05) @ own.T
        for each, own in zip(replicates.values(), np.asarray(weights), strict=True)
    ]
