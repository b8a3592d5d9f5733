"""Models of benchmarks/ordinary.py in JAX, with all their steps in one `scan`. They take PyTorch's weights.

Dropout is left out, which favours JAX.
"""

from functools import partial

import jax
import jax.numpy as jnp

_gelu = partial(jax.nn.gelu, approximate=False)


def converted(weights: dict) -> dict:
    """With the output axis last, so that no step has to transpose them."""

    def convert(name, weight):
        if weight.ndim == 4:
            return weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        return weight if name in ("tokens.weight", "positions.weight") else weight.T

    return {name: jnp.asarray(convert(name, weight)) for name, weight in weights.items()}


def _linear(p, name, x):
    return x @ p[f"{name}weight"] + p[f"{name}bias"]


def _norm(p, name, x, axes=-1):
    x = x - x.mean(axes, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(axes, keepdims=True) + 1e-5) * p[f"{name}weight"] + p[f"{name}bias"]


def mlp(p, x, **options):
    x = _linear(p, "2.", _gelu(_linear(p, "0.", x)))
    return _linear(p, "6.", _gelu(_norm(p, "3.", x)))


def lstm(p, x, width, layers, **options):
    def cell(recurrent, state, projected):
        enter, forget, candidate, leave = jnp.split(projected + state[0] @ recurrent, 4, axis=-1)
        memory = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(leave) * jnp.tanh(memory)
        return (output, memory), output

    zeros, x = jnp.zeros((len(x), width)), x.swapaxes(0, 1)
    for n in range(layers):
        projected = x @ p[f"rnn.weight_ih_l{n}"] + (p[f"rnn.bias_ih_l{n}"] + p[f"rnn.bias_hh_l{n}"])
        x = jax.lax.scan(partial(cell, p[f"rnn.weight_hh_l{n}"]), (zeros, zeros), projected)[1]
    return _linear(p, "head.", x[-1])


def cnn(p, x, **options):
    """Convolutions are products on patches, which is XLA's faster way inside a scan."""
    x = x.transpose(0, 2, 3, 1)
    for convolution, norm in (("0.", "1."), ("4.", "5.")):
        size, padded = x.shape[1], jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        patches = jnp.concatenate([padded[:, i : i + size, j : j + size] for i in range(3) for j in range(3)], -1)
        x = jax.nn.relu(_norm(p, norm, _linear(p, convolution, patches), axes=(0, 1, 2)))
        x = x.reshape(len(x), size // 2, 2, size // 2, 2, -1).max((2, 4))
    return _linear(p, "10.", x.mean((1, 2)))


def gpt(p, tokens, width, heads, **options):
    x, causal = p["tokens.weight"][tokens] + p["positions.weight"], jnp.tri(tokens.shape[1], dtype=bool)
    for layer in ("encoder.layers.0.", "encoder.layers.1."):
        projected = _linear(p, f"{layer}self_attn.in_proj_", _norm(p, f"{layer}norm1.", x))
        queries, keys, values = projected.reshape(*tokens.shape, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.where(causal, queries @ keys.swapaxes(2, 3) * (heads / width) ** 0.5, -jnp.inf)
        mixed = (jax.nn.softmax(scores) @ values).swapaxes(1, 2).reshape(x.shape)
        x += _linear(p, f"{layer}self_attn.out_proj.", mixed)
        x += _linear(p, f"{layer}linear2.", _gelu(_linear(p, f"{layer}linear1.", _norm(p, f"{layer}norm2.", x))))
    return _linear(p, "head.", _norm(p, "encoder.norm.", x))


MODELS = {"mlp": mlp, "Recurrent": lstm, "cnn": cnn, "GPT": gpt}


def loss_of(forward, p, x, y):
    outputs = forward(p, x)
    if jnp.issubdtype(y.dtype, jnp.floating):
        return ((outputs[:, 0] - y) ** 2).mean()
    return -jnp.take_along_axis(jax.nn.log_softmax(outputs), y[..., None], -1).mean()


def train(forward, rate, weights, inputs, targets):
    """Adam, with a step for each batch along the first axis."""

    def step(state, batch):
        weights, means, squares, count = state
        gradients = jax.grad(partial(loss_of, forward))(weights, *batch)
        means = jax.tree.map(lambda mean, gradient: 0.9 * mean + 0.1 * gradient, means, gradients)
        squares = jax.tree.map(lambda square, gradient: 0.999 * square + 0.001 * gradient**2, squares, gradients)
        size, correction = rate / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
        weights = jax.tree.map(
            lambda weight, mean, square: weight - size * mean / (jnp.sqrt(square) * correction + 1e-8),
            *(weights, means, squares),
        )
        return (weights, means, squares, count + 1), None

    zeros = jax.tree.map(jnp.zeros_like, weights)
    return jax.lax.scan(step, (weights, zeros, zeros, 1.0), (inputs, targets))[0][0]
