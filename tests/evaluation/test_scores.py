"""Scores, tournaments and the checkpoints that they read."""

import json
import shutil

import pytest

import marl
from marl.algorithms import Algorithm
from marl.auctions import load_mechanism
from marl.cli import main
from marl.errors import MarlError
from marl.evaluation.scores import mean_interval
from marl.evaluation.tournament import tournament
from tests.games import always_last
from tests.games.scored import MADE, always_first
from tests.helpers import SMALL, assert_same_weights, weights_of

QUICK = ("learner.gamma=0", "learner.steps_per_update=4", "learner.learning_rate=0.01")


def game(name, *overrides):
    return marl.load_config(None, *SMALL, f"env.id=tests.games.scored:{name}", *overrides)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two like teams of one, each of which has learned to earn 10 by choosing action 2."""
    config = game("Counted", *QUICK, "steps=600", "device=cpu")
    return marl.train(config, tmp_path_factory.mktemp("pair") / "run", progress=False)


@pytest.fixture
def staged(train):
    """A run with a checkpoint at steps 4, 8 and 12, whose weights change between them."""
    early = ("learner.warmup_steps=2", "learner.steps_per_update=1", "learner.refresh_period=1")
    return train(game("Counted", *early, "steps=12", "checkpoint_seconds=0", "keep_checkpoints=9"))


def left(evaluation):
    return evaluation["results"][0]["teams"]["left"]


def test_a_means_interval_uses_students_t():
    assert mean_interval([0, 2]) == pytest.approx([1 - 12.7062, 1 + 12.7062], abs=1e-4)
    assert mean_interval([-3, 3] * 5) == pytest.approx([-2.2622, 2.2622], abs=1e-4)


def test_teams_that_cooperate_are_scored_together(train, capsys):
    run = train(game("Partners", *QUICK, "steps=1200"))
    (result,) = marl.evaluate(run)["results"]
    assert [team["return"] for team in result["together"].values()] == [5, 5]
    assert result["teams"]["speaker"]["return"] < 3
    assert main(["evaluate", str(run)]) == 0
    out = capsys.readouterr().out
    assert "together, 20 games: speaker earns 5.00" in out
    assert "note:" not in out


def test_a_greedy_score_far_below_training_comes_with_its_remedy(train, capsys):
    run = train(game("Crowded", "algorithm=iql", "steps=450", "exploration.epsilon=1"))
    assert main(["evaluate", str(run)]) == 0
    out = capsys.readouterr().out
    assert "note: agent earns -45.00 by always taking its best action" in out
    remedied = marl.evaluate(run, overrides=out.split("add ")[1].split())
    assert remedied["results"][0]["teams"]["agent"]["return"] == pytest.approx(-55 / 3, abs=1)
    assert remedied["notes"] == []
    assert marl.evaluate(run, overrides="env.time_limit=4")["notes"] == []


def test_the_remedy_gives_the_temperature_in_units_of_reward(train, monkeypatch):
    seen, act = [], Algorithm.act
    monkeypatch.setattr(Algorithm, "act", lambda *x: seen.append(x[3].temperature) or act(*x))
    hot = "exploration.temperature={start: 50, end: 50, relative: true}"
    run = train(game("Crowded", "algorithm=iql", "steps=900", "log_steps=90", hot))
    trained, (note,) = seen[-1], marl.evaluate(run)["notes"]
    assert trained != 50
    assert float(note.split("temperature=")[1].split()[0]) == pytest.approx(trained, rel=0.05)


def test_the_settings_of_play_can_be_changed(pair, battle_run):
    assert left(marl.evaluate(pair, overrides=["env.time_limit=2"]))["return"] == 4
    for override in ("play.temperature=1000", "play={epsilon: 1}"):
        scores = left(marl.evaluate(pair, [pair], overrides=[override]))
        assert scores["return"] == pytest.approx(5, abs=1.5)
        assert scores["opponent_return"] == 10
    cut = ["env.kwargs.max_cycles=99", "env.time_limit=1"]
    assert marl.evaluate(battle_run, ["rush"], games=2, overrides=cut)["results"][0]["draws"] == 2


def test_one_override_or_opponent_needs_no_list_and_a_function_needs_no_name(pair):
    evaluation = marl.evaluate(pair, [always_first], overrides="env.kwargs.frames=grey", games=2)
    assert evaluation["results"][0]["opponent"] == "always_first"
    assert (left(evaluation)["return"], left(evaluation)["opponent_return"]) == (10, 0)
    assert marl.evaluate(pair, always_first, games=2)["results"] == evaluation["results"]
    with pytest.raises(MarlError, match="a script or a function, not 3"):
        marl.evaluate(pair, [3])


def test_two_like_teams_hold_a_tournament_by_return(pair, train):
    one_sided = train(game("Counted", *QUICK, "steps=300", "teams.left=random"))
    result = tournament([pair, one_sided, always_last, "tests.games.scored:always_first"], games=4)
    assert result["wins"] == [[0, 0, 0, 4]] * 3 + [[0, 0, 0, 0]]
    assert (result["decided_by"], result["steps"]) == ("return", [600, 300, None, None])
    with pytest.raises(MarlError, match=r"two equal sides.*left \(2\)"):
        tournament([pair, pair], overrides="env.kwargs.agents=[left_0, left_1]")


def test_every_kept_checkpoint_can_be_played(staged, train, tmp_path, capsys):
    first, second, last = sorted((staged / "checkpoints").iterdir())
    assert [marl.evaluate(run, games=1)["steps"] for run in (first, second, staged)] == [4, 8, 12]
    assert main(["evaluate", str(second), "--against", str(first), "--games", "1"]) == 0
    out = capsys.readouterr().out
    assert f"{second} at step 8 of 12" in out
    assert f"against {first} at step 4," in out

    younger = shutil.copytree(staged, tmp_path / "younger")
    shutil.rmtree(younger / "checkpoints" / last.name)
    assert_same_weights(weights_of(second), weights_of(younger))
    with pytest.raises(AssertionError):
        assert_same_weights(weights_of(second), weights_of(last))
    frozen = train(game("Counted", "steps=4", f"teams.right={first}"))
    assert {name.split("/")[0] for name in weights_of(frozen)} == {"left"}


def test_a_damaged_checkpoint_is_never_scored_under_anothers_step(staged):
    last = max((staged / "checkpoints").iterdir())
    (last / "result.json").write_text("{}")
    with pytest.raises(MarlError, match="is damaged"):
        marl.evaluate(last)
    with pytest.warns(UserWarning, match="is damaged"):
        assert marl.evaluate(staged, games=1)["steps"] == 8


def test_only_the_newest_checkpoint_resumes(staged):
    first, _, last = sorted((staged / "checkpoints").iterdir())
    with pytest.raises(MarlError, match="would overwrite the later checkpoints"):
        marl.resume(first, steps=16)
    assert marl.resume(last, steps=16, progress=False) == staged
    assert marl.evaluate(staged, games=1)["steps"] == 16


def test_a_run_that_trains_meanwhile_is_read_at_one_step(staged):
    def entrants():
        marl.resume(staged, steps=16, progress=False)
        yield staged

    evaluation = marl.evaluate(staged, entrants(), games=1)
    assert (evaluation["steps"], evaluation["results"][0]["opponent_steps"]) == (12, 12)


@pytest.mark.parametrize(
    ("command", "status", "made"),
    [
        ("evaluate {run} --games 3 --against random {run}", 0, 2),
        ("evaluate {run} --games 45 env.games=30", 0, 20),
        ("tournament {run} {run} random --games 4", 0, 2),
        ("render {run} --out {folder}/a.gif", 0, 2),
        ("evaluate {run} --games 3 env.kwargs.fault=step", 2, 2),
        ("evaluate {run} --games 3 env.games=3 env.kwargs.fault=making", 2, 2),
        ("evaluate {run} --against nobody", 2, 1),
        ("render {run} --out {folder}/a.gif env.kwargs.frames=none", 2, 2),
    ],
)
def test_each_environment_is_closed_once(pair, tmp_path, command, status, made):
    MADE.clear()
    assert main(command.format(run=pair, folder=tmp_path).split()) == status
    assert [env.closings for env in MADE] == [1] * made


def test_overrides_alone_train_and_the_final_score_can_be_skipped(tmp_path, capsys):
    words = ["train", *SMALL, "env.id=tests.games.scored:Counted", "steps=8", "--out"]
    MADE.clear()
    assert main([*words, str(tmp_path / "scored")]) == 0
    assert "against random, 10 games" in capsys.readouterr().out
    assert [env.closings for env in MADE[2:]] == [1] * 2  # the first two are training's
    MADE.clear()
    assert main([*words, str(tmp_path / "plain"), "--no-score"]) == 0
    assert "against" not in capsys.readouterr().out
    assert len(MADE) == 2


def test_scoring_shows_progress_only_when_asked(pair, capsys, monkeypatch):
    monkeypatch.setattr("marl.system.progress.SECONDS_BETWEEN_LINES", 0)
    marl.evaluate(pair, games=2)
    assert capsys.readouterr() == ("", "")
    assert main(["evaluate", str(pair), "--games", "2", "--json"]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["steps"], err) == (600, "")
    assert main(["evaluate", str(pair), "--games", "2"]) == 0
    assert "scoring: 0 of 2 games | step 3 of random v random" in capsys.readouterr().err


@pytest.fixture
def devices(monkeypatch):
    """The devices that torch is asked for. It computes on the CPU whatever they are."""
    from marl.core.interfaces import Placement
    from marl.torch import distributed

    asked, real = [], distributed.Cluster

    def cluster(placement):
        asked.append(placement.device)
        return real(Placement(device="cpu", threads=placement.threads))

    monkeypatch.setattr(distributed, "Cluster", cluster)
    return asked


@pytest.mark.parametrize(
    "command", ["evaluate {0} --games 1", "tournament {0} {0} --games 1", "render {0} --out {1}"]
)
def test_a_run_plays_on_its_own_device_or_the_callers(pair, tmp_path, devices, command):
    words = command.format(pair, tmp_path / "a.gif").split()
    for choice in ([], ["--device", "gpu"], ["device=auto"]):
        assert main([*words, *choice]) == 0
    assert devices == ["cpu", "gpu", "auto"]


def test_load_policy_does_too(pair, devices):
    marl.load_policy(pair)
    marl.load_policy(pair, device="gpu")
    assert devices == ["cpu", "gpu"]


def test_a_run_from_a_gpu_plays_without_one(train, devices):
    marl.evaluate(train(game("Counted", "steps=4", "device=gpu")), games=1)
    assert devices == ["gpu", "auto"]


def test_an_auction_keeps_its_device_and_names_its_step(tmp_path, devices, capsys):
    tiny = "buyers: 1, items: 1, layers: [4], episodes: 8, iterations: 1, actor_steps: 1"
    settings = [f"auction={{{tiny}, return_fit_steps: 1, model_fit_steps: 1}}", "device=cpu"]
    assert main(["train", "auction", *settings, "--backend", "torch", "--out", str(tmp_path)]) == 0
    assert f"{tmp_path} at step 8\n" in capsys.readouterr().out
    load_mechanism(tmp_path)
    load_mechanism(next((tmp_path / "checkpoints").iterdir()), device="gpu")
    assert devices == ["cpu", "cpu", "cpu", "gpu"]
