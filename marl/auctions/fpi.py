"""Fitted policy iteration, which trains a seller's prices in a sequential auction.

Each iteration plays episodes, fits the critic to their TD(λ) returns and then to one-step
model-based targets, and updates the actor that sets the prices.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial

import numpy as np

from marl.auctions.critic import Critic, regression_batch
from marl.auctions.market import Market
from marl.auctions.mechanism import Mechanism
from marl.auctions.menus import Offers, Options
from marl.auctions.rollouts import RolloutBuffer
from marl.auctions.valuations import make_valuations
from marl.callbacks import Dispatcher, EpisodeEvent
from marl.config.schema import Config
from marl.core.backends import backend_function
from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.core.interfaces import Backend, Loss, State
from marl.core.metrics import episode_metrics
from marl.core.models import ModelSpec
from marl.core.shards import process_rng, restore_rng, share
from marl.envs.spec.simulator import Simulator
from marl.errors import MarlError
from marl.learners.scheduled import ScheduledLearner, optimizer_of
from marl.runs import footprint
from marl.runs.folder import RunFolder

POOL = 4096  # buyers sampled at a time, and shared among the states of a batch
STEPS_PER_POOL = 8
STATES_AT_ONCE = 1024
REACH = 10  # in units of 1 / beta: an option further behind the best weighs under 0.00005


class AuctionTask:
    """Sets up an auction run: estimates the memory that it needs, and makes its training loop."""

    advice = made = ""
    needs_backend = True

    def __init__(self, config: Config, is_resumed: bool) -> None:
        self._config, self.device = config, config.fastest_device
        self.notes: list[str] = []
        self.evaluation_games: Simulator | None = None
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext
        self._init = (
            None if is_resumed or not config.init else RunFolder.open(config.init).read_result()
        )
        if self._init and "market" not in self._init:
            raise MarlError(f"init: {config.init} is not an auction")

    def describe(self) -> str:
        return ""

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        spec = Market.of(self._config.auction, demand=None, unit=1.0).network_spec(is_actor=True)
        return footprint.of_network(
            spec, 2 * footprint.WEIGHT_COPIES, self._config.learner.batch_size
        )

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Do nothing: this hook is for starting helper processes, and an auction run needs none."""

    def start(self, backend: Backend, callback: Dispatcher) -> "AuctionLoop":
        return AuctionLoop(self._config, backend, callback, self._init)


class AuctionLoop:
    """The training loop of fitted policy iteration, which learns a seller's prices.

    The constructor's `init` argument is what an earlier auction run exported, and training starts
    from the actor weights in it. If `init` is None, the actor starts from random weights.
    """

    def __init__(
        self, config: Config, backend: Backend, callback: Dispatcher, init: State | None
    ) -> None:
        self._settings, self._backend, self._callback = config.auction, backend, callback
        self._rank = backend.cluster.rank
        self._batch_size = share(config.learner.batch_size, backend.cluster)
        self._episodes = share(config.auction.episodes, backend.cluster)
        self._rng, shared_rng = (
            process_rng(config.seed, self._rank),
            np.random.default_rng(config.seed),
        )
        self._valuations = make_valuations(config.auction)
        singles = self._valuations.of_bundles(
            shared_rng, POOL, 1 << np.arange(config.auction.items)
        )
        unit = 2 * float(np.abs(singles).mean()) or 1.0
        self._market = market = Market.of(config.auction, self._valuations.demand, unit)

        def learner(name: str, loss: Loss, bias: np.ndarray) -> ScheduledLearner:
            spec = market.network_spec(is_actor=name == "actor")
            weights = spec.initial_weights(shared_rng)
            weights["values/kernel"] *= 0.1
            weights["values/bias"][: len(bias)] = bias
            optimizer = optimizer_of(config.learner)
            backend_learner = backend.learner(ModelSpec(spec), weights, capturable(loss), optimizer)
            return ScheduledLearner(name, backend_learner, config.learner, config.steps, callback)

        revenue = partial(
            backend_function(backend.name, f"fpi:{market.kind}_loss"), head=market.head
        )
        self._actor = learner("actor", revenue, market.menu.initial_terms)
        self._critic = learner(
            "critic", backend_function(backend.name, "fpi:regression_loss"), np.zeros(1)
        )
        if init:
            self._actor.network.set_weights(init["weights"])

    def advance(self, steps: int) -> int:
        """Run one iteration: play episodes, fit the critic, then update the actor's prices.

        A step is one buyer's visit, and `steps` is the run's count so far, which sets the
        exploration noise. Returns the number of steps that this process played.
        """
        settings, market = self._settings, self._market
        noise = settings.noise * settings.noise_decay ** (steps / settings.iteration_steps)
        sales = market.sell(self._actor.network, self._valuations, self._rng, self._episodes, noise)
        visits = RolloutBuffer(sales, self._freeze_critic(), settings.td_lambda)
        returns = {"seller": visits.revenue * market.unit}
        for name, value in episode_metrics(market.buyers, returns, {}).items():
            self._callback.averages.add(name, value)
        self._callback.on_episode_end(
            EpisodeEvent(
                steps=steps + settings.iteration_steps,
                length=market.buyers,
                returns=returns,
                survivors={},
            )
        )

        features = market.features(visits.buyer, visits.unsold)
        self._fit(visits, features, visits.returns, settings.return_fit_steps, steps)
        self._fit(visits, features, self._model_targets(visits), settings.model_fit_steps, steps)
        self._improve(visits, features, steps)
        return self._episodes * market.buyers

    def _freeze_critic(self) -> Critic:
        return Critic(self._market, self._critic.network)

    def _fit(
        self,
        visits: RolloutBuffer,
        features: np.ndarray,
        targets: np.ndarray,
        count: int,
        steps: int,
    ) -> None:
        """Make `count` gradient updates of the critic, on minibatches of the states in `visits`.

        `features` and `targets` hold each state's network input and target revenue. `steps` is the
        run's step count so far, for the learning-rate schedule.
        """
        for _ in range(count):
            rows = self._rng.integers(len(visits), size=self._batch_size)
            batch = regression_batch(features[rows], visits.unsold[rows], targets[rows])
            self._critic.update(batch, steps)

    def _model_targets(self, visits: RolloutBuffer) -> np.ndarray:
        """Compute the critic's one-step model-based target for each auction state in `visits`.

        Newly sampled buyers shop at the actor's prices, without exploration noise. The target is
        the mean of their payment plus the critic's estimate of the revenue that follows.
        """
        critic, targets = self._freeze_critic(), []
        for rows in np.array_split(np.arange(len(visits)), math.ceil(len(visits) / STATES_AT_ONCE)):
            pool = self._market.sample_values(self._valuations, self._rng, POOL)
            options, futures = self._look_ahead(visits, rows, pool, critic, keep=1)
            targets.append((options.payments + futures).mean(axis=(1, 2)))
        return np.concatenate(targets)

    def _improve(self, visits: RolloutBuffer, features: np.ndarray, steps: int) -> None:
        """Train the actor to set prices that earn more revenue, with the critic held fixed.

        It maximises the current buyer's expected payment plus the critic's estimate of later
        revenue. Minibatches come from the states in `visits`, whose network inputs are `features`.
        `steps` is the run's step count so far, for the learning-rate schedule.
        """
        critic = self._freeze_critic()
        for step in range(self._settings.actor_steps):
            if step % STEPS_PER_POOL == 0:
                pool = self._market.sample_values(self._valuations, self._rng, POOL)
            rows = self._rng.integers(len(visits), size=self._batch_size)
            options, futures = self._look_ahead(visits, rows, pool, critic, self._settings.options)
            batch = revenue_batch(features[rows], options, futures, self._settings.beta)
            self._actor.update(batch, steps)

    def _look_ahead(
        self, visits: RolloutBuffer, rows: np.ndarray, pool: np.ndarray, critic: Critic, keep: int
    ) -> tuple[Options, np.ndarray]:
        """Simulate the next sale in some auction states, and estimate the revenue after it.

        The states are the `rows` of `visits`. In each, buyers are sampled from `pool`, which has
        one buyer's valuations per row, and face the actor's current prices. Returns each buyer's
        `keep` favourite bundles, and `critic`'s value of the state after she buys each of them,
        [states, sampled buyers, keep].
        """
        market, settings = self._market, self._settings
        buyer, unsold = visits.buyer[rows], visits.unsold[rows]
        prices = market.prices(self._actor.network, buyer, unsold)
        sampled = (
            self._rng.integers(POOL, size=(len(rows), 1)) + np.arange(settings.samples)
        ) % POOL
        reach = REACH / settings.beta if keep > 1 else 0.0
        options = market.menu.options(Offers(prices, unsold, pool, sampled), keep, reach)
        left = (unsold[:, None, None] & ~options.bundles) * np.isfinite(options.utilities)
        return options, critic(buyer[:, None, None] + 1, left)

    def catch_up(self) -> None:
        """Do nothing: this hook finishes background updates, and an auction run has none."""

    def export(self) -> State:
        return {"market": asdict(self._market), "weights": self._actor.network.get_weights()}

    def load_result(self, result: State) -> Mechanism:
        return Mechanism(result, self._backend)

    def get_state(self) -> State:
        learners = {learner.name: learner.get_state() for learner in (self._actor, self._critic)}
        return {"rng": self._rng.bit_generator.state, **learners}

    def set_state(self, state: State) -> None:
        restore_rng(self._rng, state["rng"], self._rank)
        for learner in (self._actor, self._critic):
            learner.set_state(state[learner.name])


def revenue_batch(
    features: np.ndarray, options: Options, futures: np.ndarray, beta: float
) -> Batch:
    """Make a training batch for the actor, which learns prices that maximise expected revenue.

    `features` are the auction states' network inputs. `options` are each sampled buyer's favourite
    bundles, and `futures` the critic's estimate of the revenue that follows each purchase. In the
    loss, a buyer chooses by a softmax of utility, with inverse temperature `beta`.

    The batch's arrays are [states, options, buyers], since sums over so few options vectorise
    better on the middle axis.
    """
    offered = np.isfinite(options.utilities)
    columns = {
        "value": np.where(offered, options.utilities + options.payments, 0),
        # Relative to the best option's value: the same gradient, with better float32 precision.
        "future": futures - futures[..., :1],
        "offered": offered,
        **options.lookup,
    }
    return {
        "now": {"observation": features},
        "weight": np.ones(len(features)),
        "beta": beta,
        **{name: column.swapaxes(1, 2) for name, column in columns.items()},
    }
