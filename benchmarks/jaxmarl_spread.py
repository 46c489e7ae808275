"""IPPO in JAX on JaxMARL's `simple_spread`, for `benchmarks.spread`. It prints a line of JSON.

The whole of training is one compiled program, as is usual in JAX. The network and the
hyperparameters are those of marl's `ippo`: an actor and a critic that share their first layer.
"""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import optax

WORK = json.loads(sys.argv[1])
AGENTS, GAMES, HORIZON, UNITS = (WORK[key] for key in ("agents", "games", "horizon", "units"))
ROLLOUT = AGENTS * GAMES * HORIZON
ROLLOUTS = -(-WORK["steps"] // ROLLOUT)
GAMMA, LAMBDA, CLIP, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.95, 0.9, 0.2, 0.5, 0.01

env = jaxmarl.make("MPE_simple_spread_v3", num_agents=AGENTS, num_landmarks=AGENTS)
rate = optax.linear_schedule(2e-3, 0, ROLLOUTS * WORK["epochs"] * WORK["batches"])
optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))


def initial_weights(key: Any, width: int) -> Any:
    shapes = {"view": (width, UNITS), "actor": (UNITS, UNITS), "critic": (UNITS, UNITS)}
    shapes |= {"logits": (UNITS, 5), "value": (UNITS, 1)}
    keys = dict(zip(shapes, jax.random.split(key, len(shapes)), strict=True))
    return {
        name: (
            jax.random.uniform(keys[name], shape, minval=-1) / shape[0] ** 0.5,
            jnp.zeros(shape[1]),
        )
        for name, shape in shapes.items()
    }


def forward(weights: Any, observations: Any) -> tuple[Any, Any]:
    """The log-probability of each action, and the value."""

    def dense(name: str, x: Any) -> Any:
        return x @ weights[name][0] + weights[name][1]

    code = jax.nn.relu(dense("view", observations))
    logits = dense("logits", jax.nn.relu(dense("actor", code)))
    return jax.nn.log_softmax(logits), dense("value", jax.nn.relu(dense("critic", code)))[..., 0]


def stacked(by_agent: Any) -> Any:
    return jnp.stack([by_agent[agent] for agent in env.agents])


def pick(log_policy: Any, actions: Any) -> Any:
    return jnp.take_along_axis(log_policy, actions[..., None], -1)[..., 0]


def collect(weights: Any, games: Any, key: Any) -> tuple[Any, Any, Any]:
    """Play a rollout. Returns the games, the rollout's flat samples, and its mean reward."""

    def step(games: Any, key: Any) -> tuple[Any, Any]:
        (seen, states), (sampling, stepping) = games, jax.random.split(key)
        log_policy, values = forward(weights, seen)
        actions = jax.random.categorical(sampling, log_policy)
        moves = dict(zip(env.agents, actions, strict=True))
        after = jax.vmap(env.step)(jax.random.split(stepping, GAMES), states, moves)
        following, states, rewards, dones, _ = after
        taken = seen, actions, pick(log_policy, actions), values
        return (stacked(following), states), (*taken, stacked(rewards), stacked(dones))

    def back(later: Any, now: Any) -> tuple[Any, Any]:
        (advantage, next_value), (value, reward, done) = later, now
        advantage = reward + GAMMA * (1 - done) * (next_value + LAMBDA * advantage) - value
        return (advantage, value), advantage

    games, rollout = jax.lax.scan(step, games, jax.random.split(key, HORIZON))
    (seen, actions, log_probabilities, values, rewards, dones), last = rollout, games[0]
    end = jnp.zeros((AGENTS, GAMES)), forward(weights, last)[1]
    _, advantages = jax.lax.scan(back, end, (values, rewards, dones), reverse=True)
    standardised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    samples = seen, actions, log_probabilities, standardised, advantages + values
    return games, [x.reshape(ROLLOUT, *x.shape[3:]) for x in samples], rewards.mean()


def loss(weights: Any, batch: Any) -> Any:
    seen, actions, old, advantages, returns = batch
    log_policy, values = forward(weights, seen)
    ratio = jnp.exp(pick(log_policy, actions) - old)
    gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
    entropy = -(jnp.exp(log_policy) * log_policy).sum(-1)
    return (VALUE_WEIGHT * (values - returns) ** 2 - gain - ENTROPY_WEIGHT * entropy).mean()


def iteration(carried: Any, key: Any) -> tuple[Any, Any]:
    def update(learner: Any, rows: Any) -> tuple[Any, None]:
        weights, moments = learner
        gradient = jax.grad(loss)(weights, [x[rows] for x in samples])
        change, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(weights, change), moments), None

    (learner, games), keys = carried, jax.random.split(key, 1 + WORK["epochs"])
    games, samples, reward = collect(learner[0], games, keys[0])
    orders = jax.vmap(lambda key: jax.random.permutation(key, ROLLOUT))(keys[1:])
    learner, _ = jax.lax.scan(update, learner, orders.reshape(-1, ROLLOUT // WORK["batches"]))
    return (learner, games), reward


def train(key: Any) -> Any:
    """Returns the mean reward of each rollout."""
    for_weights, for_games, for_training = jax.random.split(key, 3)
    seen, states = jax.vmap(env.reset)(jax.random.split(for_games, GAMES))
    weights = initial_weights(for_weights, stacked(seen).shape[-1])
    start = (weights, optimiser.init(weights)), (stacked(seen), states)
    return jax.lax.scan(iteration, start, jax.random.split(for_training, ROLLOUTS))[1]


if __name__ == "__main__":
    key, began = jax.random.key(0), time.perf_counter()
    compiled = jax.jit(train).lower(key).compile()
    ready = time.perf_counter()
    rewards = compiled(key).block_until_ready()
    found = {
        "steps_per_second": round(ROLLOUTS * ROLLOUT / (time.perf_counter() - ready)),
        "compile_seconds": round(ready - began, 1),
        "first_and_last_reward": [round(float(reward), 2) for reward in (rewards[0], rewards[-1])],
    }
    print(json.dumps(found))
