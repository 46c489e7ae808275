import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl.buffers import FrameStack, Priorities, ReplayBuffer, TeamTrajectories, TrajectoryReplay
from marl.buffers.sum_tree import SumTree

EXACT = Priorities(alpha=1.0, epsilon=1e-12)
either_kind = st.sampled_from([None, EXACT])


def prioritized(errors, capacity=8, priorities=EXACT):
    buffer = ReplayBuffer(capacity, priorities=priorities, seed=0)
    buffer.update_priorities(buffer.add(x=np.arange(len(errors))), errors)
    return buffer


def shares(buffer, count):
    return np.bincount(buffer.sample(100_000).rows["x"], minlength=count) / 100_000


@given(st.integers(1, 12), st.lists(st.integers(0, 30), min_size=1, max_size=12), either_kind)
def test_the_buffer_holds_the_newest_rows_of_a_list(capacity, sizes, priorities):
    buffer, model = ReplayBuffer(capacity, priorities=priorities, seed=0), []
    for size in sizes:
        actions = np.arange(len(model), len(model) + size)
        model += actions.tolist()
        buffer.add(action=actions, pair=np.stack([actions, -actions], 1) / 2)
        actions[:] = -1  # stored rows are copies
        assert len(buffer) == len(model[-capacity:])
        if model:
            rows, keys, weights = buffer.sample(400)
            assert set(rows["action"].tolist()) == set(model[-capacity:])
            assert rows["action"].dtype.kind == "i"
            assert (rows["pair"][:, 1] * -2 == rows["action"]).all()
            assert (keys == rows["action"]).all()
            assert (weights == 1).all()


@given(st.integers(1, 70), st.lists(st.tuples(st.integers(1, 20), st.floats(0.1, 50)), max_size=10))
def test_priorities_follow_a_list(capacity, rounds):
    buffer, model, highest = ReplayBuffer(capacity, priorities=EXACT, seed=0), [], 1.0
    for size, error in rounds:
        buffer.add(x=np.arange(len(model), len(model) + size))
        model += [highest] * size
        key = buffer.sample(1).keys[0]
        buffer.update_priorities([key], [-error])
        model[key], highest = error, max(highest, error)

        kept = np.array([0.0] * (len(model) - len(buffer)) + model[-capacity:])
        rows, _, weights = buffer.sample(2000, beta=0.5)
        counts = np.bincount(rows["x"], minlength=len(model))
        assert np.abs(counts - 2000 * kept / kept.sum()).max() < 2  # stratified, so this close
        expected = kept[rows["x"]] ** -0.5
        np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-5)


def test_a_million_updates_leave_the_tree_exact():
    tree, rng = SumTree(1000), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(10, size=1000), 10 ** rng.uniform(-8, 8, 1000))
        masses = np.append(rng.random(30), [0, 1, 1 + 1e-9]) * tree.total
        assert tree.find(masses).max() < 10
        assert tree.total == pytest.approx(tree.leaves.sum(), rel=1e-14)


def test_weights_of_a_part_filled_buffer():
    weights = prioritized([1, 2, 4]).sample(50, beta=1.0).weights
    assert set(weights.tolist()) == {1, 0.5, 0.25}


def test_rows_are_drawn_by_priority():
    assert shares(prioritized([1, 1, 100]), 3)[2] == pytest.approx(0.98, abs=0.001)


def test_alpha_epsilon_and_the_cap():
    buffer = prioritized([0, -3, 500], priorities=Priorities(alpha=0.5, epsilon=1, max_error=8))
    assert shares(buffer, 3) == pytest.approx(np.array([1, 2, 3]) / 6, abs=0.001)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_error_leaves_the_tree_and_the_array_whole(bad):
    buffer, errors = prioritized([1, 3]), np.array([-9, bad])
    with pytest.raises(ValueError, match="NaN or infinite"):
        buffer.update_priorities([0, 1], errors)
    assert shares(buffer, 2) == pytest.approx([0.25, 0.75], abs=0.001)
    buffer.update_priorities([0], errors[:1])
    np.testing.assert_array_equal(errors, [-9, bad])


def test_an_overwritten_slot_keeps_its_own_priority():
    buffer = prioritized([1, 1], capacity=2)
    buffer.add(x=[2])
    buffer.update_priorities([0], [1000])
    assert shares(buffer, 3) == pytest.approx([0, 0.5, 0.5], abs=0.001)


@pytest.mark.parametrize(
    "rows", [{"y": [1]}, {"x": [0.5]}, {"x": [[1, 2]]}, {"x": 3}, {"x": [1], "y": [1, 2]}, {}]
)
def test_rows_that_do_not_fit_are_refused_whole(rows):
    buffer = prioritized([1, 1])
    with pytest.raises(ValueError, match=r"columns|holds"):
        buffer.add(**rows)
    assert len(buffer) == 2


def test_an_empty_buffer_says_so():
    with pytest.raises(ValueError, match="no transition"):
        ReplayBuffer(4).sample(1)


fates = st.sampled_from(["lives"] * 4 + ["dies", "cut", "absent"])


@given(
    st.integers(3, 40),
    st.integers(1, 4),
    st.integers(1, 3),
    st.lists(st.tuples(fates, fates, fates), min_size=1, max_size=25),
    either_kind,
)
def test_trajectories_follow_lists_of_episodes(capacity, n_step, history, script, priorities):
    """Frames are numbered as they are written, and each step's reward is its frame's number."""
    options = {"gamma": 0.5, "n_step": n_step, "history": history, "priorities": priorities}
    replay, stack = TrajectoryReplay(capacity, **options, seed=0), FrameStack(history)
    episodes, ongoing, seen, deaths = [], {}, {}, set()

    def show(agents):
        frames = np.arange(len(seen), len(seen) + len(agents))
        for agent, frame, view in zip(agents, frames, stack.push(agents, frames), strict=True):
            if agent not in ongoing:
                episodes.append(ongoing.setdefault(agent, []))
            ongoing[agent].append(frame)
            seen[frame] = view.tolist()
        return frames

    for step in script:
        agents = [agent for agent, fate in enumerate(step) if fate != "absent"]
        died, frames = [step[agent] == "dies" for agent in agents], show(agents)
        replay.add(agents, {"x": frames}, action=frames, reward=frames, terminated=died)
        deaths.update(frame for frame, has_died in zip(frames, died, strict=True) if has_died)
        cut = [agent for agent in agents if step[agent] == "cut"]
        replay.truncate(cut, {"x": show(cut)})
        for agent in (agent for agent in agents if step[agent] != "lives"):
            stack.reset([agent])
            del ongoing[agent]

    expected = {}
    for episode in episodes:
        acted = episode if episode[-1] in deaths else episode[:-1]
        for time, frame in enumerate(acted):
            if seen[frame][0] >= len(seen) - capacity:
                ahead = acted[time : time + n_step]
                discount = 0 if ahead[-1] in deaths else 0.5 ** len(ahead)
                after = seen[episode[time + len(ahead)]] if discount else None
                expected[frame] = (sum(r * 0.5**k for k, r in enumerate(ahead)), discount, after)
    assert len(replay) == len(expected)
    if expected:
        rows = replay.sample(800).rows
        assert set(rows["action"]) == set(expected)
        for frame, index in zip(*np.unique(rows["action"], return_index=True), strict=True):
            reward, discount, after = expected[frame]
            assert (rows["reward"][index], rows["discount"][index]) == (reward, discount)
            assert rows["now"]["x"][index].tolist() == seen[frame]
            assert rows["now"]["present"][index].sum() == len(set(seen[frame]))
            assert after in (None, rows["next"]["x"][index].tolist())


def test_replayed_stacks_never_cross_a_reset_as_the_ring_wraps():
    replay = TrajectoryReplay(6, gamma=1, history=3, seed=0)
    for frame in (7, 8, 9, 1, 2, 3, 10, 11):
        replay.add([0], {"x": [frame]}, action=[0], reward=[0], terminated=[frame in (9, 3, 11)])
    stacks = set(map(tuple, replay.sample(100).rows["now"]["x"].tolist()))
    assert stacks == {(1, 1, 1), (1, 1, 2), (1, 2, 3), (10, 10, 10), (10, 10, 11)}


@given(
    st.integers(2, 4), st.lists(st.tuples(st.integers(0, 2), st.integers(0, 255), st.booleans()))
)
def test_the_three_views_follow_a_list(depth, pushes):
    stacks, model = {view: FrameStack(depth, view) for view in ("stack", "mean", "difference")}, {}
    for agent, value, is_new in pushes:
        if is_new:
            model.pop(agent, None)
            for stack in stacks.values():
                stack.reset([agent])
        last = model[agent] = [*model.get(agent, [value] * depth)[1:], value]
        frame = np.array([[value]], np.uint8)
        views = {name: stack.push([agent], frame)[0, ..., 0] for name, stack in stacks.items()}
        assert views["stack"].tolist() == last
        assert views["mean"] == pytest.approx(sum(last) / depth)
        assert views["difference"] == last[-1] - last[-2]
        assert frame.tolist() == [[value]]


def test_the_mean_of_three_frames_of_ones_is_one():
    stack = FrameStack(3, "mean")
    assert [stack.push([0], np.ones((1, 2))).tolist() for _ in range(3)] == [[[1, 1]]] * 3


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=5))
def test_several_steps_of_teams_at_once_are_stored_as_one_by_one(deaths):
    apart, together = (TeamTrajectories(50, 2, teams=2, history=2, gamma=1) for _ in range(2))
    living, steps = np.arange(4), []
    for time, died in enumerate(np.array(deaths)):
        if len(living):
            step = {"agents": living, "games": living // 2, "members": living % 2}
            step |= {"action": living, "reward": living + time, "terminated": died[living]}
            apart.add(frames={"x": step["reward"]}, **step)
            steps.append(step | {"times": np.full(len(living), time)})
        living = living[~died[living]]
    joined = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    together.add(frames={"x": joined["reward"]}, **joined)
    np.testing.assert_equal(
        *(
            {k: v for k, v in b.get_state()["steps"].items() if k != "rng"}
            for b in (apart, together)
        )
    )
    keys = np.arange(apart.written)
    np.testing.assert_equal(apart.frames(keys), together.frames(keys))
