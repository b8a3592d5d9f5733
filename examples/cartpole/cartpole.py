"""REINFORCE (Williams, 1992) on the cart and pole of Barto, Sutton and Anderson (1983), which is written in NumPy."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import nofluke

HORIZON = 200


def advance(states, actions):
    """Push each cart left or right for a fiftieth of a second."""
    _, speed, angle, spin = states.T
    sin, cos = np.sin(angle), np.cos(angle)
    push = (20 * actions - 10 + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return states + 0.02 * np.array([speed, push - 0.05 * turn * cos / 1.1, spin, turn], np.float32).T


def play(act, rng, episodes):
    """Play episodes side by side. Each earns 1 for every moment until its pole falls or its cart leaves the track."""
    states = np.zeros((HORIZON, episodes, 4), np.float32)
    actions, rewards = np.zeros((HORIZON, episodes), np.int64), np.zeros((HORIZON, episodes), np.float32)
    state, alive = rng.uniform(-0.05, 0.05, (episodes, 4)).astype(np.float32), np.ones(episodes, bool)
    for time in range(HORIZON):
        states[time], actions[time], rewards[time] = state, act(state), alive
        state = advance(state, actions[time]) * alive[:, None]
        alive &= (abs(state[:, 0]) < 2.4) & (abs(state[:, 2]) < 0.21)
        if not alive.any():
            break
    return torch.from_numpy(states), torch.from_numpy(actions), torch.from_numpy(rewards)


def train(seed, baseline, steps=30, episodes=16):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)

    @nofluke.step
    def act(state):
        with torch.no_grad():
            return Categorical(logits=policy(torch.from_numpy(state))).sample().numpy()

    @nofluke.step
    def update(states, actions, rewards):
        returns = rewards.flip(0).cumsum(0).flip(0)
        if baseline:  # the mean return of the other episodes that have lasted as long
            others = (rewards.sum(1, keepdim=True) - 1).clamp(min=1)
            returns = returns - (returns.sum(1, keepdim=True) - returns) / others
        log_probabilities = Categorical(logits=policy(states)).log_prob(actions)
        optimizer.zero_grad()
        (-(log_probabilities * returns * rewards).sum() / episodes).backward()
        optimizer.step()

    for step in range(steps):
        states, actions, rewards = play(act, rng, episodes)
        nofluke.log(step, reward=rewards.sum(0).mean())
        update(states, actions, rewards)

    _, _, rewards = play(act, rng, episodes=100)
    return {"reward": rewards.sum(0).mean()}
