"""Each setting has the effect that the manual gives it, and not merely some effect."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest

import marl
from marl.agents.policy import NetworkPolicy
from marl.buffers import TrajectoryReplay
from marl.torch.learner import Learner
from tests.games import Toy
from tests.helpers import RAW_UNITS, toy, weights_of

# Two games of three agents make 6 steps a round, and so one update.
QUICK = ("steps=120", "learner.warmup_steps=12", "learner.steps_per_update=6")


@pytest.fixture
def watch(train, monkeypatch):
    """Trains, and returns what reached the learner and the replay."""
    seen = SimpleNamespace(updates=[], syncs=[], draws=[], events=[], episodes=[], acted=[])

    def spy(owner, name, note):
        original = getattr(owner, name)

        def method(self, *arguments, **options):
            before = self.get_state() if owner is Learner else None
            result = original(self, *arguments, **options)
            note(self, before, result, *arguments, **options)
            return result

        monkeypatch.setattr(owner, name, method)

    def on_update(learner, before, result, batch, rate):
        parts = {"batch": deepcopy(batch), "rate": rate, "before": before, **result()._asdict()}
        seen.updates.append(SimpleNamespace(after=learner.get_state(), **parts))

    spy(Learner, "submit", on_update)
    spy(Learner, "sync_target", lambda _, before, __, tau: seen.syncs.append(before["updates"]))
    spy(
        TrajectoryReplay,
        "sample",
        lambda replay, _, drawn, size, beta: seen.draws.append(
            SimpleNamespace(replay=replay, beta=beta, keys=drawn.keys, held=len(replay))
        ),
    )
    spy(NetworkPolicy, "decide", lambda p, *_: seen.acted.append(p.networks[0].get_weights()))

    class Listener(marl.Callback):
        def on_update_end(self, event):
            seen.events.append(event)

        def on_episode_end(self, event):
            seen.episodes.append(event)

    def run(*options, game="Toy", **keywords):
        seen.run = train(toy(game, *QUICK, *options), callbacks=[Listener()], **keywords)
        seen.steps = np.array([event.steps for event in seen.events])
        return seen

    return run


def column(seen, *path):
    leaves = [update.batch for update in seen.updates]
    for name in path:
        leaves = [leaf[name] for leaf in leaves]
    return np.concatenate(leaves)


def flat(weights):
    return np.concatenate([array.ravel() for array in weights.values()])


@pytest.mark.parametrize(("period", "tau"), [(5, 1.0), (3, 0.25)])
def test_the_target_moves_after_every_period_of_updates_and_at_no_other_time(watch, period, tau):
    seen = watch(f"learner.sync_period={period}", f"learner.sync_tau={tau}")
    assert seen.syncs == list(range(period, 19, period))
    for done, (last, following) in enumerate(zip(seen.updates, seen.updates[1:], strict=False), 1):
        online, target = flat(last.after["online"]), flat(last.after["target"])
        expected = target + tau * (online - target) * (done % period == 0)
        np.testing.assert_allclose(flat(following.before["target"]), expected, atol=1e-7)


def test_beta_rises_in_a_straight_line_to_one(watch):
    seen = watch("replay.prioritized=true", "replay.beta=0.2")
    assert [draw.beta for draw in seen.draws] == pytest.approx(0.2 + 0.8 * seen.steps / 120)
    assert column(seen, "weight").min() < 0.9


def test_a_priority_follows_from_the_error(watch):
    options = ("replay.alpha=0.5", "replay.epsilon=0.25", "replay.max_error=1.5")
    seen = watch("replay.prioritized=true", *options, *RAW_UNITS)
    # The last update's errors were still on their way.
    draw, errors = seen.draws[-2], np.abs(seen.updates[-2].errors)
    assert errors.min() < 1.5 < errors.max()
    priorities = draw.replay.get_state()["sampler"]["nodes"][draw.keys]
    assert priorities == pytest.approx((np.minimum(errors, 1.5) + 0.25) ** 0.5)


def test_schedules_reach_the_update(watch):
    rate, temperature = "{start: 0.01, end: 0.004}", "{start: 2, end: 1, steps: 60}"
    seen = watch(f"learner.learning_rate={rate}", f"exploration.temperature={temperature}")
    assert [u.rate for u in seen.updates] == pytest.approx(0.01 - 0.006 * seen.steps / 120)
    expected = np.maximum(2 - seen.steps / 60, 1)
    assert [u.batch["temperature"] for u in seen.updates] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ((), range(12, 120, 6)),
        (("learner.warmup_steps=60",), range(60, 120, 6)),
        (("learner.steps_per_update=18",), range(24, 120, 18)),
        (("learner.steps_per_update=3",), sorted([*range(12, 120, 6)] * 2)),
        (("learner.steps_per_update=null", "env.games=4"), range(12, 120, 12)),  # one a round
    ],
)
def test_when_updates_are_made(watch, options, steps):
    assert watch(*options).steps.tolist() == list(steps)


def test_the_acting_network_takes_up_every_period_th_update_a_round_later(watch):
    seen = watch("learner.refresh_period=4", *RAW_UNITS)
    weights = [flat(seen.updates[0].before["online"])]
    weights += [flat(update.after["online"]) for update in seen.updates]
    used = [[np.array_equal(flat(w), known) for known in weights].index(True) for w in seen.acted]
    assert used == [0] * 7 + [4] * 4 + [8] * 4 + [12] * 4 + [16]


def test_rewards_discounts_and_sizes(watch):
    options = ("gamma=0.5", "n_step=2", "reward_scale=3", "batch_size=7")
    seen = watch(*(f"learner.{option}" for option in options), "replay.capacity=20")
    assert {len(update.errors) for update in seen.updates} == {7}
    discount, first = column(seen, "discount"), 3 * column(seen, "action")
    assert set(discount) == {0.5, 0.25}
    assert set((column(seen, "reward") - first)[discount == 0.5]) == {0}
    assert set((column(seen, "reward") - first)[discount == 0.25]) == {0, 1.5, 3}
    assert 20 <= max(draw.held for draw in seen.draws) <= 20 + 2 * 6


def test_ranked_rewards_keep_the_order_of_the_tiniest(watch):
    class Tiny(Toy):
        def reward(self, agent, actions):
            return 10.0 ** (actions[agent] - 200)

    batch = watch("learner.rank_rewards=true", env=Tiny).updates[-1].batch
    assert (np.sign(np.diff(batch["reward"])) == np.sign(np.diff(batch["action"]))).all()


def test_a_time_limit_cuts_episodes(watch):
    assert [episode.length for episode in watch("env.time_limit=2").episodes] == [2] * 20


@pytest.mark.parametrize("algorithm", ["mfq", "iql"])
@pytest.mark.parametrize("target", ["greedy", "boltzmann"])
def test_the_target_and_hubers_loss(watch, algorithm, target):
    options = ("learner.learning_rate=0", "learner.loss=huber", "learner.huber_delta=0.5")
    seen = watch(*options, f"algorithm={algorithm}", f"learner.target={target}")
    update, policy = seen.updates[0], marl.load_policy(seen.run)
    (network,), scale = policy._policies["agent"].networks, update.batch["return_scale"]
    network.set_weights(update.before["online"])
    now, after = (network.predict(update.batch[moment])["values"] for moment in ("now", "next"))
    odds = np.exp((after - after.max(1, keepdims=True)) / (0.02 * scale))
    value = after.max(1) if target == "greedy" else (odds * after).sum(1) / odds.sum(1)
    errors = now[np.arange(32), update.batch["action"]] - update.batch["reward"] - 0.9 * value
    errors /= scale
    assert update.errors == pytest.approx(errors, abs=1e-5)
    size = np.abs(errors)
    assert update.loss == pytest.approx(np.where(size < 0.5, size**2 / 2, size / 2 - 1 / 8).mean())


@pytest.mark.parametrize("algorithm", ["mfq", "iql", "mfac", "iac"])
def test_clipping_and_adams_epsilon(watch, algorithm):
    options = ("max_grad_norm=0.01", "adam_epsilon=0.001", "learning_rate=0.1")
    first = watch(*(f"learner.{option}" for option in options), f"algorithm={algorithm}").updates[0]
    gradient = 10 * flat(first.after["adam_mean"])
    assert np.linalg.norm(gradient) == pytest.approx(0.01, rel=1e-4)
    step = flat(first.before["online"]) - flat(first.after["online"])
    assert step == pytest.approx(0.1 * gradient / (np.abs(gradient) + 0.001), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ("network.view_layers=[8,7]", {"view0": (50, 8), "view1": (8, 7)}),
        ("network.feature_layers=[5]", {"features0": (3, 5), "head0": (16 + 5 + 32, 16)}),
        ("network.mean_layers=[4,6]", {"mean0": (4, 4), "mean1": (4, 6)}),
        ("network.head_layers=[]", {"values": (16 + 32 + 32, 4)}),
        ("algorithm=iql", {"head0": (16 + 32, 16)}),
        ("algorithm=mfac", {"actor0": (16 + 32, 16), "logits": (16, 4), "mean0": (4, 32)}),
        ("algorithm=iac", {"actor0": (16 + 32, 16), "head0": (16 + 32, 16)}),
        ("network.encoder=conv network.conv_channels=[4]", {"conv0": (3, 3, 2, 4)}),
        ("network.encoder=gru network.gru_units=5", {"gru_state": (5, 15)}),
        ("network.agent_id=true", {"features0": (3 + 3, 32)}),
        ("network.sharing=none", {"2/view0": (50, 16)}),
        ("frames.count=3", {"view0": (150, 16), "features0": (9, 32)}),
    ],
)
def test_the_networks_shape(train, options, shapes):
    weights = weights_of(train(toy("Rich", "steps=1", *options.split())))
    assert {name: weights[f"agent/{name}/kernel"].shape for name in shapes} == shapes


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("frames.count=3", {(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3), (2, 3, 4)}),
        ("frames.count=2 frames.view=mean", {(0,), (0.5,), (1.5,), (2.5,), (3.5,)}),
        ("frames.count=2 frames.view=difference", {(0,), (1,)}),
        ("network.encoder=gru network.sequence_length=2", {(0, 0), (0, 1), (1, 2), (2, 3), (3, 4)}),
    ],
)
def test_the_frames_that_a_network_sees(watch, options, times):
    observations = column(watch(*options.split()), "now", "observation")
    assert {tuple(row.ravel()[1::2]) for row in observations} == times


class Line(Toy):
    """Agents stand a unit apart, may only take their own number, and listen to the last."""

    def info(self, agent):
        index = self.possible_agents.index(agent)
        return {"position": (index, 0), "neighbours": ["agent_2"], "action_mask": np.eye(3)[index]}


@pytest.mark.parametrize(
    ("options", "mean"),
    [
        ("neighbourhood=team", [0, 0.5, 0.5]),
        ("neighbourhood=graph", [0, 0, 1]),
        ("neighbourhood=radius radius=1.5", [0, 1, 0]),
    ],
)
def test_whose_actions_make_the_mean(watch, options, mean):
    seen = watch(*(f"mean_action.{option}" for option in options.split()), env=Line)
    means = column(seen, "next", "mean_action")[column(seen, "action") == 0]
    assert np.unique(means, axis=0).tolist() == [mean]


def actions_under(train, *options):
    """[steps, agents] of a crowd that all see one thing and never learn, and their Q-values."""
    taken = []

    class Crowd(Toy):
        def observe(self, agent):
            return np.ones(2)

        def step(self, actions):
            taken.append(list(actions.values()))
            return super().step(actions)

    fixed = ("algorithm=iql", "env.games=1", "steps=20000", "learner.warmup_steps=1e6")
    config = toy("Toy", *fixed, "exploration.epsilon=0", *options)
    run = train(config, env=lambda: Crowd(agents=200, length=1000))
    return np.array(taken), marl.load_policy(run).q_values({"agent_0": np.ones(2)})["agent_0"]


def test_temperature_and_epsilon(train):
    actions, q = actions_under(train, "exploration.temperature=0.1", "exploration.epsilon=0.3")
    expected = 0.1 + 0.7 * np.exp(q / 0.1) / np.exp(q / 0.1).sum()
    assert np.bincount(actions.ravel()) / actions.size == pytest.approx(expected, abs=0.01)


def test_the_greedy_strategy_takes_the_best_action(train):
    actions, q = actions_under(
        train, "exploration.strategy=epsilon_greedy", "exploration.temperature=9"
    )
    assert (actions == q.argmax()).all()


def test_inertia_is_the_probability_of_keeping_an_action(train):
    actions, _ = actions_under(train, "exploration.epsilon=1", "inertia=0.4")
    assert (actions[1:] == actions[:-1]).mean() == pytest.approx(0.4 + 0.6 / 3, abs=0.01)


def test_herding_moves_the_crowd_as_one(train):
    actions, _ = actions_under(train, "exploration.temperature=9", "exploration.herding=1e5")
    assert (actions == actions[:, :1]).all()
    assert set(actions[:, 0]) == {0, 1, 2}


def test_the_seed_sets_the_first_weights(train):
    first, second = (weights_of(train(toy("Toy", steps=1, seed=seed))) for seed in (1, 2))
    assert np.abs(flat(first) - flat(second)).max() > 0.1
