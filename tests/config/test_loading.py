import json
import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import marl
from marl.cli import main
from marl.config.identity import deciding_settings
from marl.config.loading import dump_config, presets
from marl.errors import MarlError
from marl.runs.folder import RunFolder

CLEAN = "# café\nbackend: tensorflow\nsteps: 1000000\nlearner:\n  learning_rate: 0.001\n"


@pytest.fixture
def load(tmp_path):
    def from_file(content, *overrides):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return marl.load_config(path, *overrides)

    return from_file


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \t\n", "\n\n")),
        *(
            CLEAN.replace("1000000", n)
            for n in ("1e6", "1_000_000", "1.0E+6", "'1000000'", "01000000")
        ),
        *(CLEAN.replace("0.001", rate) for rate in ("1e-3", ".001", '"1e-3"', "1e\u22123")),
        *(CLEAN.replace("tensorflow", name) for name in ("TF", "TensorFlow")),
        CLEAN.upper(),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("learning_rate", "learning-rate"),
        CLEAN.replace("learner:\n  ", "learner."),
        f"---\n{CLEAN}replay:\n...\n",
    ],
)
def test_files_as_people_save_them(load, content):
    expected = marl.load_config(backend="tensorflow", steps=10**6, learner={"learning_rate": 0.001})
    assert load(content) == expected


@pytest.mark.parametrize("word", ["true", "TRUE", "Yes", "on", "1", "'true'"])
def test_spellings_of_true(word):
    assert marl.load_config(None, f"replay.prioritized={word}").replay.prioritized is True


def test_pytorch_is_torch():
    assert marl.load_config(backend="PyTorch").backend == "torch"


def test_the_environments_arguments_keep_their_case_and_become_numbers(load):
    config = load("env:\n  kwargs: {N: 1e-3, at: 1:30, text: '1e3', on: No, a: {b.c: null}}")
    expected = {"N": 0.001, "at": "1:30", "text": "1e3", "on": False, "a": {"b.c": None}}
    assert config.env.kwargs == expected
    assert load(dump_config(config)) == config


def test_the_environments_numbers_mean_what_yaml_says_after_any_round_trip(load):
    config = load("env.kwargs: {sight: .inf, all: [-.Inf, .NAN, 0xFF, -0b11, '.inf', inf, 0XF]}")
    as_json = json.loads(json.dumps(config.model_dump(mode="json")))
    for copy in (config, load(dump_config(config)), marl.Config.model_validate(as_json)):
        assert copy.env.kwargs["sight"] == math.inf
        assert repr(copy.env.kwargs["all"]) == "[-inf, nan, 255, -3, '.inf', 'inf', '0XF']"


def test_text_in_a_config_of_the_first_release_stays_text(load):
    written = "env:\n  kwargs:\n    a: ['.inf', '0x1F', .iNf, -.nan, 0X1F, 0o17]\n"
    assert load(written).env.kwargs == {"a": [".inf", "0x1F", ".iNf", "-.nan", "0X1F", "0o17"]}


def test_numpy_values_reach_the_environment_as_plain_ones():
    given = {"n": np.int64(3), "on": np.True_, "at": {"xy": (np.float32(0.5), np.arange(2))}}
    kwargs = marl.load_config(env={"kwargs": given}).env.kwargs
    assert repr(kwargs) == "{'n': 3, 'on': True, 'at': {'xy': [0.5, [0, 1]]}}"


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("learner:\n  gama: 0.9", "unknown key 'learner.gama': did you mean 'learner.gamma'"),
        ("gamma: 0.9", "did you mean 'learner.gamma'"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is given twice"),
        ("seed: 1\nSeed: 2", "'seed' is given twice"),
        ("learner.gamma: 0\nlearner: {gamma: 1}", "'learner.gamma' is given twice"),
        ("algorithm: mfqq", "did you mean 'mfq'"),
        ("learner: {gamma: 1.5}", "learner.gamma: .* less than or equal to 1"),
        ("learner:\n  gamma: 0,9", "learner.gamma: .*'0,9'"),
        ("learner: {learning_rate: .nan}", "learner.learning_rate"),
        ("worker_timeout: .inf", "worker_timeout"),
        ("env: {time_limit: .inf}", "env.time_limit"),
        ("learner: 3", "learner: expected a group"),
        ("steps: yes", "steps: expected a number"),
        ("steps: 1.5", "steps: .*integer"),
        ("replay: {alpha: 0.5}", "'alpha' has no effect unless prioritized"),
        ("learner:\n\tgamma: 1", "line 2: use spaces, not tabs"),
        ("seed:1", "a space after each colon"),
        ("", "key: value"),
        ("seed: 1\n---\nseed: 2", "2 YAML documents"),
        ("seed: !!python/object/apply:os.getpid []", "tags .* are not allowed"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not YAML text"),
        pytest.param("#" * 100_001, "larger than", id="large"),
        pytest.param("a: " + "[" * 50_000, "nested more than 20", id="deep"),
        pytest.param(LAUGHS, "aliases written out", id="aliases"),
        ("a: &a [*a]", "aliases written out"),
    ],
)
def test_mistakes_are_named(load, content, message):
    with pytest.raises(MarlError, match=message):
        load(content)


def test_overrides_change_only_what_they_name():
    base = marl.load_config("battle")
    config = marl.load_config("battle", "env.kwargs.map_size=20", learner={"gamma": 0.5})
    assert config.env.kwargs == base.env.kwargs | {"map_size": 20}
    assert config.learner == base.learner.model_copy(update={"gamma": 0.5})


def test_a_teams_player_and_roster_are_set_apart(load):
    team = load("teams: {good: [a, b]}", "teams.good=random").teams["good"]
    assert (team.agents, team.play) == (("a", "b"), "random")


def test_one_end_of_a_schedule_can_be_set(load):
    rate = load(CLEAN, "learner.learning_rate.end=0").learner.learning_rate
    assert (rate.start, rate.end) == (0.001, 0)
    epsilon = marl.load_config(None, "exploration.epsilon.end=0.5").exploration.epsilon
    assert (epsilon.start, epsilon.end, epsilon.fraction) == (1, 0.5, 0.2)


@pytest.mark.parametrize("name", presets())
def test_a_resolved_preset_reads_back_the_same(load, name):
    assert load(dump_config(marl.load_config(name))) == marl.load_config(name)


def test_a_file_can_hold_settings_for_some_algorithms(tmp_path):
    (file := tmp_path / "a.yaml").write_text("seed: 2\nfor_algorithm:\n  IQL, ippo: {seed: 3}")
    chosen = [marl.load_config(file, algorithm=name).seed for name in ("mfq", "iql", "ippo")]
    assert chosen == [2, 3, 3]
    assert marl.load_config(file, algorithm="iql", seed=4).seed == 4
    file.write_text("for_algorithm: {ipo: {seed: 3}}")
    with pytest.raises(MarlError, match="did you mean 'ippo'"):
        marl.load_config(file)


@pytest.mark.parametrize(
    "overrides",
    [
        "steps=200.000",
        "steps='200.000'",
        "env.time_limit=1.000",
        "network.view_layers=[1.024]",
        "algorithm=mfppo options.rollout_steps=2.000",
        "algorithm=examples.custom_algorithm:QuantileQ options.quantiles=1.000",
        "mean_action.estimator=dirichlet mean_action.options.draws=1.000",
    ],
)
def test_a_whole_number_with_a_european_separator_is_refused(overrides, tmp_path):
    with pytest.raises(MarlError, match="with no separator of thousands"):
        marl.train(marl.load_config(None, "env.id=ising", *overrides.split()), tmp_path / "run")


def test_three_decimals_are_still_a_fraction_where_one_is_expected(load, capsys):
    config = load("learner.gamma: 1.000\nenv.kwargs.speed: 2.500\noptions.clip: 1.250")
    assert (config.learner.gamma, config.env.kwargs) == (1, {"speed": 2.5})
    assert load(dump_config(config)).options == {"clip": 1.25}
    with pytest.raises(SystemExit):
        main(["train", "battle", "--steps", "200.000"])
    assert "as 200000" in capsys.readouterr().err


def test_names_with_commas_between_them_are_a_list(tmp_path):
    config = marl.load_config(None, "self_play.rivals=rush, champion", "trackers=wandb,mlflow")
    assert (config.self_play.rivals, config.trackers) == (("rush", "champion"), ("wandb", "mlflow"))
    (run := tmp_path / "a,b").mkdir()
    assert marl.load_config(None, f"self_play.rivals={run}").self_play.rivals == (str(run),)


@pytest.mark.parametrize("override", ["env.workers=1025", "env.workers=-1", "evaluation.steps=0"])
def test_a_message_names_the_key_and_nothing_of_pydantics(override):
    with pytest.raises(MarlError, match=f"^{override.partition('=')[0]}: input should be"):
        marl.load_config(None, override)


def saved_and_read(folder, kwargs):
    config, run = marl.load_config(env={"kwargs": kwargs}), RunFolder(folder)
    run.write_format()
    run.write_config(config)
    assert run.read_config().env.kwargs == config.env.kwargs
    return marl.load_config(folder / "config.yaml").env.kwargs


def test_a_runs_config_is_read_whatever_its_size(tmp_path):
    deep = reduce(lambda inner, _: [inner], range(30), [])
    assert saved_and_read(tmp_path, {"map": np.eye(150), "deep": deep})["map"][149][149] == 1
    (tmp_path / "config.yaml").write_text(LAUGHS)
    with pytest.raises(MarlError, match="aliases written out"):
        RunFolder(tmp_path).read_config()


@given(st.text("a<: #'\n\r\t\xa0\u2212\u200b\ufeff\x85\u2028\x1a\x0c\0é1.", max_size=6))
@example("<<")
def test_any_text_in_a_runs_config_comes_back_the_same(tmp_path_factory, text):
    kwargs = {"names": {text: text}}
    assert saved_and_read(tmp_path_factory.mktemp("text"), kwargs) == kwargs


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("env.id=CONGESTION", "env.id=congestion"),
        ("env.id=Beach-Bar", "env.id=marl.envs:BatchedBeachBar"),
        ("env.id=battle", "env.id=magent2.environments.battle_v4:parallel_env"),
        ("algorithm=mfq", "algorithm=marl.algorithms:MeanFieldQ"),
        ("teams.blue=RUSH", "teams.blue=rush"),
        ("teams.blue=learn", "seed=1"),
        ("init=./runs/a/", "init=runs/a"),
    ],
)
def test_two_spellings_are_one_setting(first, second):
    first, second = (deciding_settings(marl.load_config(None, own)) for own in (first, second))
    assert first == second != deciding_settings(marl.load_config(None, "env.id=ising"))


def test_overrides_need_no_file():
    config = marl.load_config("env.id=crowd", "algorithm=omd")
    assert (config.env.id, config.algorithm) == ("crowd", "omd")
