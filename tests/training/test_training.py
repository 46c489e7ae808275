import shutil

import pytest

import marl
from marl.config.loading import presets
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.runs.metrics import read_metrics
from tests.helpers import assert_same_weights, small_battle, toy, weights_of


def test_the_result_holds_every_update_however_seldom_the_actor_is_refreshed(train):
    blind = "exploration.epsilon=1"  # so that the games do not depend on the actor's weights
    runs = [train(toy("Rich", blind, f"learner.refresh_period={n}", steps=600)) for n in (1, 1000)]
    assert_same_weights(*map(weights_of, runs))


CONV = "network.encoder=conv frames.count=2 mean_action.neighbourhood=radius learner.loss=huber"
GRU = "network.encoder=gru network.sequence_length=2 network.agent_id=true mean_action.rounds=2"


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("mfq", CONV), ("iql", GRU), ("mfac", GRU), ("iac", CONV)],
    ids=lambda text: text.split()[0],
)
def test_options_train_on_tensorflow_as_on_torch(train, algorithm, options):
    fixed = (*options.split(), "steps=400", "exploration.epsilon=1", f"algorithm={algorithm}")
    runs = [train(toy("Rich", *fixed, backend=name)) for name in ("torch", "tensorflow")]
    assert_same_weights(*map(weights_of, runs), tolerance=1e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("network.encoder=conv", "needs .* images"),
        ("mean_action.neighbourhood=radius", "position"),
        ("mean_action.neighbourhood=graph", "neighbours"),
        ("teams.agents=random", "did you mean 'agent'"),
        ("teams.agent=random", "no team learns"),
        ("replay.capacity=1e13", r"needs [\d,.]+ GB"),
        ("env.id=batle", "did you mean 'battle'"),
        ("env.kwargs.colour=red", "unexpected keyword argument 'colour'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, options, reason):
    with pytest.raises(MarlError, match=reason):
        marl.train(toy("Toy", options), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("sharing", ["team", "none"])
def test_small_teams_learn_with_and_without_sharing(train, agents, sharing):
    options = ("learner.gamma=0", "learner.steps_per_update=4", "learner.learning_rate=0.01")
    config = toy("Toy", *options, f"env.kwargs.agents={agents}", f"network.sharing={sharing}")
    run = train(marl.load_config(config, steps=500 * agents))
    assert marl.evaluate(run, games=1)["results"][0]["teams"]["agent"]["return"] == 10 * agents


def score(train, game, *options):
    learning = ("steps=7000", "learner.steps_per_update=24", "learner.learning_rate=0.005")
    run = train(toy(game, *learning, "replay.capacity=12000", "env.games=6", *options))
    return (
        marl.evaluate(run, games=100, overrides="env.games=20")["results"][0]["teams"]["agent"][
            "return"
        ]
        / 8
    )


def test_memory_solves_a_task_that_needs_it(train):
    assert score(train, "Recall", "network.encoder=gru", "network.sequence_length=3") > 0.98
    assert score(train, "Recall", "frames.count=3") > 0.98
    assert score(train, "Recall", "algorithm=iql") < 0.6


def test_a_plain_mlp_cannot_recall(train):
    assert score(train, "Recall") < 0.7  # the others' mean action leaks a little of its own cue


@pytest.mark.parametrize(("mean_field", "independent"), [("mfq", "iql"), ("mfac", "iac")])
def test_the_mean_action_helps_only_a_policy_that_sees_it(train, mean_field, independent):
    with_it, without = (score(train, "Echo", f"algorithm={a}") for a in (mean_field, independent))
    assert without < 1.65  # the first step is free, and the second a coin toss
    assert with_it > 1.98 if mean_field == "mfq" else with_it < 1.65  # an actor does not see it


def test_the_same_seed_gives_the_same_weights(train, backend_name):
    first, second = (weights_of(train(small_battle(backend=backend_name))) for _ in range(2))
    assert_same_weights(first, second)


def test_callbacks_see_each_update_and_episode(train):
    calls = []

    class Recorder(marl.Callback):
        def on_update_start(self, event):
            calls.append(("start", event.updates, set(event.metrics)))

        def on_update_end(self, event):
            calls.append(("end", event.updates, set(event.metrics)))

        def on_episode_end(self, event):
            calls.append(("episode", event.length, set(event.returns)))

    train(toy("Toy", "steps=300"), callbacks=[Recorder()])
    updates = [call for call in calls if call[0] != "episode"]
    assert updates[:3] == [
        ("start", 0, set()),
        ("end", 1, {"loss", "grad_norm"}),
        ("start", 1, set()),
    ]
    assert calls.count(("episode", 5, {"agent"})) == 20


def test_a_battle_transition_takes_under_400_bytes(battle_run):
    state = RunFolder.open(battle_run).checkpoints.load("state")["state"]
    replay = state["trainer"]["mapping"]["players"]["red"]["experiences"][0]["replay"]
    stored = sum(column.nbytes for column in replay["ring"]["columns"].values())
    assert stored / replay["sampler"]["is_open"].sum() < 400


def test_a_team_can_be_frozen_and_the_run_does_not_need_its_source(train, battle_run, tmp_path):
    source = shutil.copytree(battle_run, tmp_path / "source")
    run = train(small_battle(f"teams.blue={source}", "seed=5"))
    shutil.rmtree(source)
    marl.resume(run, steps=2500, progress=False)
    frozen = RunFolder(run).checkpoints.load("state")["state"]["trainer"]["mapping"]["frozen"][
        "blue"
    ]
    assert_same_weights(
        {f"red/{k}": v for k, v in frozen["weights"][0].items()}, weights_of(battle_run)
    )
    assert all(name.startswith("red/") for name in weights_of(run))  # it plays both sides itself
    assert "loss/blue" not in read_metrics(run)[-1]


def test_a_team_can_follow_a_script(train):
    run = train(toy("TwoKinds", "teams.mouse=tests.games:always_last"))
    assert read_metrics(run)[-1]["return/mouse"] == 3 * 5 * 4
    with pytest.raises(MarlError, match="one legal action"):
        train(small_battle("teams.blue=tests.games:out_of_range"))


@pytest.mark.parametrize(
    ("options", "learners"),
    [
        ((), {"red"}),
        (("self_play.enabled=false",), {"red", "blue"}),
        (("teams.red=rush",), {"blue"}),
        (("self_play.pool_size=3",), {"red"}),
    ],
)
def test_who_learns_in_a_battle(train, options, learners):
    run = train(small_battle(*options))
    assert {name.split("/")[0] for name in weights_of(run)} == learners
    assert marl.evaluate(run, games=2)["results"][0]["games"] == 2


@pytest.mark.parametrize("name", presets())
def test_every_preset_makes_an_update_as_it_is_written(tmp_path, name):
    class UpdatedError(Exception):
        pass

    class First(marl.Callback):
        def on_update_end(self, event):
            raise UpdatedError(event.metrics["grad_norm"])

    here = {} if name.startswith("auction") else {"overlap": False, "env.workers": 0}
    with pytest.raises(UpdatedError) as caught:
        marl.train(marl.load_config(name, **here), tmp_path, callbacks=[First()], progress=False)
    assert caught.value.args[0] > 0
