"""The GAN and the physics-informed network as `jit(vmap(scan))`."""

from itertools import pairwise

import jax
import jax.numpy as jnp


def _layers(key, *sizes):
    """Drawn as `torch.nn.Linear` draws them."""
    layers = []
    for own, (inputs, outputs) in zip(jax.random.split(key, len(sizes) - 1), pairwise(sizes), strict=True):
        both = jax.random.uniform(own, (inputs + 1, outputs), minval=-1) / inputs**0.5
        layers.append((both[:-1], both[-1]))
    zeros = jax.tree.map(jnp.zeros_like, layers)
    return layers, zeros, zeros


def _forward(layers, x, activation):
    for number, (weight, bias) in enumerate(layers):
        x = (activation(x) if number else x) @ weight + bias
    return x


def _adam(state, gradients, count, rate, betas=(0.9, 0.999)):
    (layers, means, squares), (first, second) = state, betas
    means = jax.tree.map(lambda mean, new: mean + (1 - first) * (new - mean), means, gradients)
    squares = jax.tree.map(lambda square, new: square + (1 - second) * (new**2 - square), squares, gradients)
    size, scale = rate / (1 - first**count), (1 - second**count) ** -0.5
    moved = jax.tree.map(
        lambda own, mean, square: own - size * mean / (square**0.5 * scale + 1e-8), layers, means, squares
    )
    return moved, means, squares


def physics_informed(key):
    def loss(layers, t):
        def with_slope(t):
            return jax.jvp(lambda t: _forward(layers, t, jnp.tanh), (t,), (jnp.ones_like(t),))

        (u, slope), (_, bend) = jax.jvp(with_slope, (t,), (jnp.ones_like(t),))
        return ((bend + 4 * u) ** 2).mean() + u[0, 0] ** 2 + (slope[0, 0] - 2) ** 2

    def step(state, given):
        return _adam(state, jax.grad(loss)(state[0], given[1]), given[0], 5e-3), None

    weights, points = jax.random.split(key)
    times = 2 * jax.random.uniform(points, (2000, 64, 1)).at[:, 0].set(0)
    (layers, _, _), _ = jax.lax.scan(step, _layers(weights, 1, 20, 20, 1), (jnp.arange(1.0, 2001), times))
    t = jnp.linspace(0, 2, 100)[:, None]
    return ((_forward(layers, t, jnp.tanh) - jnp.sin(2 * t)) ** 2).mean()


def gan(key):
    def net(layers, x):
        return _forward(layers, x, jax.nn.relu)

    def judged(critic, x, sign):
        return jax.nn.softplus(sign * net(critic, x)).mean()

    def step(state, given):
        (maker, critic), (count, noise) = state, given
        real = noise[:, :2] / jnp.linalg.norm(noise[:, :2], axis=1, keepdims=True)
        fake, backwards = jax.vjp(lambda layers: net(layers, noise[:, 2:]), maker[0])
        gradients = jax.grad(lambda layers: judged(layers, real, -1) + judged(layers, fake, 1))(critic[0])
        critic = _adam(critic, gradients, count, 1e-3, (0.5, 0.99))
        (gradients,) = backwards(jax.grad(judged, 1)(critic[0], fake, -1))
        return (_adam(maker, gradients, count, 1e-3, (0.5, 0.99)), critic), None

    keys = jax.random.split(key, 4)
    players = _layers(keys[0], 4, 32, 32, 2), _layers(keys[1], 2, 32, 32, 1)
    (maker, _), _ = jax.lax.scan(step, players, (jnp.arange(1.0, 1501), jax.random.normal(keys[2], (1500, 64, 6))))
    return jnp.abs(jnp.linalg.norm(net(maker[0], jax.random.normal(keys[3], (1000, 4))), axis=1) - 1).mean()
