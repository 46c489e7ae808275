"""`compare` and `plot`: what is pooled, how it is named, and how sure the numbers are."""

import csv
import json
import shutil
from collections import Counter
from itertools import count, product
from pathlib import Path

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import expit, ndtr

import marl
from marl.analysis import statistics
from marl.cli import main
from marl.errors import MarlError
from tests.helpers import ROOT, toy

SEEDS = [2, 3, 4, 5, 8, 20]
T_2 = 4.302653  # Student's 97.5% point at two degrees of freedom


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return marl.train(toy("Toy", steps=30), tmp_path_factory.mktemp("toy") / "run", progress=False)


@pytest.fixture
def make(trained, tmp_path):
    """Copies a run once for each value, or line of metrics, with those settings and a new seed."""
    seeds = count(1)

    def copies(name, values, settings=(), source=trained):
        config, runs = yaml.load((source / "config.yaml").read_text(), yaml.CSafeLoader), []
        for key, value in dict(settings).items():
            *sections, last = key.split(".")
            section = config
            for step in sections:
                section = section[step]
            section[last] = value
        for index, value in enumerate(values):
            run = tmp_path / "runs" / f"{name}_{index}"
            shutil.copytree(source, run, ignore=shutil.ignore_patterns("state.*", "events.*"))
            (run / "config.yaml").write_text(json.dumps(config | {"seed": next(seeds)}))
            line = value if isinstance(value, dict) else {"return/agent": value}
            lines = [json.dumps({"steps": n, **line}) + "\n" for n in (1, config["steps"])]
            (run / "metrics.jsonl").write_text("".join(lines))
            runs.append(run)
        return runs

    return copies


@pytest.fixture
def saved(monkeypatch):
    """The figures that get saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
    return figures


def pair(make):
    """MF-Q's run, which earns 9, and IQL's, which earns 1."""
    mfq = make("mfq", [9])
    return mfq + make("iql", [1], {"algorithm": "iql"})


def drawn(runs, **options):
    lines = marl.plot(runs, **options).axes[0].lines
    return {line.get_label(): line.get_ydata()[-1] for line in lines}


def iqms(*arguments, **options):
    return {own["label"]: own["iqm"] for own in marl.compare(*arguments, **options)["settings"]}


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_statistics_by_hand():
    assert statistics.interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert (
        statistics.probability_of_improvement(np.array([1, 3]), np.array([1, 2]))
        == (0.5 + 0 + 1 + 1) / 4
    )
    # Winsorised, these are 1, 1, 2, 3, 3: squares that sum to 4, over 3 kept times 2.
    margin = statistics.margin_of_error(np.array([0, 1, 2, 3, 4.0]))
    assert margin == pytest.approx(T_2 * np.sqrt(4 / 6))
    assert statistics.interquartile_mean(np.zeros(2), np.ones(10)) == pytest.approx(0.5)


def test_compare_groups_seeds_and_gives_its_numbers(make, tmp_path, capsys):
    make("mfq", [2, 4, 6]), make("iql", [1, 2, 3], {"algorithm": "iql"})
    folder, table = str(tmp_path / "runs"), tmp_path / "a.csv"
    assert main(["compare", folder, "--json", "--csv", str(table)]) == 0
    result = json.loads(capsys.readouterr().out)
    iql, mfq = result["settings"]
    assert (iql["label"], mfq["label"]) == ("algorithm=iql", "algorithm=mfq")
    assert (iql["values"], iql["iqm"], len(iql["runs"])) == ([1, 2, 3], 2, 3)
    assert iql["interval"] == pytest.approx([2 - T_2 / 3**0.5, 2 + T_2 / 3**0.5])
    assert result["beats"][0]["probability"] == pytest.approx(1.5 / 9)
    assert rows(table)[1] == ["algorithm=iql", "", "2.0", *map(str, iql["interval"])]
    assert main(["compare", folder]) == 0
    assert "return/agent: interquartile mean" in capsys.readouterr().out


def test_a_tournaments_scores_are_against_the_other_settings(make):
    source = ROOT / "tests/fixtures/release-1/pool"
    runs = make("a", [0, 0], source=source) + make("b", [0, 0], {"steps": 9}, source)
    ours, theirs = marl.compare(runs, "tournament", games=2)["settings"]
    assert np.mean(ours["values"]) == pytest.approx(1 - np.mean(theirs["values"]))
    assert ours["interval"][0] < 0.35 < 0.65 < ours["interval"][1]  # though all four are alike
    assert marl.compare(runs[:3], "tournament", games=1)["settings"][0]["interval"] is None


def test_a_figure_is_fit_for_a_paper(make, tmp_path, capsys, saved):
    runs = make("a", [1, 2, 3]) + make("b", [5], {"algorithm": "iql"})
    for run in runs:
        log = run / "metrics.jsonl"
        log.write_text('{"steps": 1, "return/agent": 0}\n' + log.read_text().splitlines(True)[1])
    pdf, table = tmp_path / "a.pdf", tmp_path / "a.csv"
    words = ["--smooth", "2", "--labels", "N=1", "Ours", "--size", "4", "3", "--csv", str(table)]
    assert main(["plot", *map(str, runs), *words, "--out", str(pdf)]) == 0
    assert b"/Type3" not in pdf.read_bytes()
    assert b"/FontFile2" in pdf.read_bytes()
    assert b"/MediaBox [ 0 0 288 216 ]" in pdf.read_bytes()
    last = {row[0]: list(map(float, row[1:])) for row in rows(table)[1:]}
    assert last["N=1"] == pytest.approx([30, 1, 1 - T_2 / 12**0.5, 1 + T_2 / 12**0.5])
    assert last["Ours"] == pytest.approx([30, 2.5, np.nan, np.nan], nan_ok=True)
    assert "N=1: algorithm=mfq, n=3\n  Ours: algorithm=iql, n=1; no band" in capsys.readouterr().out
    first, second = saved[0].axes[0].lines
    assert first.get_linestyle() != second.get_linestyle()
    assert first.get_marker() != second.get_marker()


def test_labels_that_name_their_settings_go_to_them(make):
    runs, right = pair(make), {"MF-Q": 9, "IQL": 1}
    folder = runs[0].parent
    assert drawn(runs, labels=["IQL", "MF-Q"]) == right
    for labels in (["MF-Q", "IQL"], ["IQL", "MF-Q"], {"mfq": "MF-Q", "algorithm=iql": "IQL"}):
        assert drawn(folder, labels=labels) == iqms(folder, labels=labels) == right
    assert drawn(folder, labels=["IQL", "Ours"]) == {"IQL": 1, "Ours": 9}
    assert drawn(folder, labels={"mfq": "Ours"}) == {"algorithm=iql (n=1)": 1, "Ours": 9}


def test_numbers_in_labels_keep_their_signs_and_points(make, tmp_path):
    for shift in (-1, 1, 1.5, 15, 0.001):
        make(f"shift{shift}", [shift], {"env.kwargs.shift": shift})
    right = {"15": 15, "s=1.5": 1.5, "1e-3": 0.001, "Shift 1": 1, "-1": -1}
    assert drawn(tmp_path / "runs", labels=list(right)) == right


def test_other_labels_go_in_the_callers_order(make):
    mfq, iql = pair(make)
    assert drawn([mfq, iql], labels=["Ours", "Base"]) == {"Ours": 9, "Base": 1}
    assert drawn([iql, mfq], labels=["Ours", "Base"]) == {"Ours": 1, "Base": 9}


@pytest.mark.parametrize(
    ("is_listed", "labels"),
    [
        (False, ["Ours", "Base"]),
        (True, ["MF-Q", "Base"]),
        (False, {"mfac": "Ours"}),
        (False, {"mfq": "Ours", "MF-Q": "Base"}),
    ],
)
def test_a_label_that_might_land_on_the_wrong_setting_is_refused(make, is_listed, labels):
    runs = sorted(pair(make))
    with pytest.raises(MarlError, match=r"--rename algorithm=iql \.\.\. --rename algorithm=mfq"):
        marl.plot(runs if is_listed else runs[0].parent, labels=labels)


def test_a_word_is_a_setting_only_where_a_command_takes_settings(make, capsys):
    runs = list(map(str, pair(make)))
    assert main(["compare", *runs, "--labels", "N=1", "N=2"]) == 0
    assert "N=1  9 (no interval), n=1  [algorithm=mfq]" in capsys.readouterr().out
    assert main(["compare", *runs, "--rename", "algorithm=iql", "N=2"]) == 0
    assert "algorithm=mfq over N=2" in capsys.readouterr().out
    for words in ("compare a x=1", "plot a --out a.png x=1", "resume a x=1", "x=1 compare a"):
        with pytest.raises(SystemExit):
            main(words.split())
        assert "takes no settings, but got x=1" in capsys.readouterr().err


def test_code_without_a_record_is_told_apart_by_its_weights(make, train):
    unnamed = {"network.factory": "functools:<partial>"}
    wide = train(toy("Toy", "network.head_layers=[256]", steps=30))
    runs = make("a", [1, 2], unnamed) + make(
        "b", [3, 4], unnamed | {"network.head_layers": [16]}, wide
    )
    with pytest.warns(UserWarning, match="<partial>.* cannot be told apart") as warned:
        found = iqms(runs)
    assert (list(found.values()), len(warned)) == ([1.5, 3.5], 1)
    assert all(label.endswith(" weights") for label in found)


def test_labels_of_code_and_of_a_tuners_runs_are_short_whole_and_distinct(make, tmp_path, saved):
    runs = []
    for index, (rate, width) in enumerate([(0.00031622776601683794, 2), (0.0003163912345678, 256)]):
        settings = {"learner.learning_rate.start": rate, "learner.gamma": 0.99991234567 - index / 3}
        runs += make(index, [index], settings)
        code = {"network.factory": f"Net(width={width}) #0000000{index}"}
        (runs[-1] / "code.json").write_text(json.dumps(code))
    assert list(iqms(runs, out=tmp_path / "a.png")) == [
        "network.factory=Net(width=2), gamma=0.9999123, learning_rate.start=0.0003162",
        "network.factory=Net(width=256), gamma=0.667, learning_rate.start=0.0003164",
    ]
    with pytest.warns(UserWarning, match="enlarged|collapsed"):
        marl.compare(runs, out=tmp_path / "b.png", size=(2, 2))
    for name in ("a.png", "b.png"):
        with Image.open(tmp_path / name) as image:
            assert (np.array(image.convert("L"))[:, [0, -1]] == 255).all()


@pytest.mark.parametrize(
    ("logged", "settings", "metric", "value"),
    [
        ("loss/a loss/b loss/c", {}, "total_return", 7),
        ("loss/a loss/b loss/c total_return", {}, "total_return", 7),
        ("loss/a_0 loss/b_0 loss/b_1", {"teams": {"c": "random"}}, "total_return", 3),
        ("loss/x loss/c_0", {"teams": {"a": "random", "b": ["x"]}}, "total_return", 6),
        ("", {"teams": {"a": "random"}}, "total_return", 6),
        ("loss/b_0", {"teams": {"a": "random", "c": "random"}}, "return/b", 2),
    ],
)
def test_the_default_is_the_return_of_all_that_learn(make, logged, settings, metric, value):
    line = {"return/a": 1, "return/b": 2, "return/c": 4} | dict.fromkeys(logged.split(), 7)
    (run,) = make("a", [line], settings)
    shutil.rmtree(run / "checkpoints")
    result = marl.compare(run)
    assert (result["metric"], result["settings"][0]["values"]) == (metric, [value])
    assert list(drawn(run).values()) == [value]


def test_twins_in_self_play_count_once_and_rivals_are_scored_on_the_same_teams(make):
    line, source = {"return/blue": 1, "return/red": 2}, ROOT / "tests/fixtures/release-1/pool"
    shared = make("a", [line], source=source)
    assert iqms(shared) == {"algorithm=mfq": 2}
    apart = make("b", [line], {"self_play": {"enabled": False}}, source)
    shutil.rmtree(apart[0] / "checkpoints")
    assert iqms(apart) == {"algorithm=mfq": 3}
    with pytest.warns(UserWarning, match="leaves out blue"):
        assert list(iqms(shared + apart).values()) == [2, 2]


def two_games(make):
    """MF-Q leads by far in the game of small returns, and trails a little in the other."""
    values = [[0.9, 1], [0, 0.1], [1000, 1900], [1100, 2000]]
    cells = product({"congestion": 0.5, "beach_bar": 0.9}.items(), ("mfq", "iql"))
    return [
        make(game + name, own, {"env.id": game, "algorithm": name, "learner.gamma": gamma})
        for ((game, gamma), name), own in zip(cells, values, strict=True)
    ]


def test_games_are_normalised_and_then_pooled(make, tmp_path, capsys):
    two_games(make)
    result = marl.compare(folder := tmp_path / "runs")
    found = {own["label"]: own["iqm"] for own in result["settings"]}
    assert found == pytest.approx({"algorithm=iql": 0.1, "algorithm=mfq": 0.9})
    assert result["normalisation"]["ranges"] == {"beach_bar": [1000, 2000], "congestion": [0, 1]}
    assert result["beats"][1]["probability"] == (1 + 0.25) / 2
    assert result["notes"] == ["these differ from game to game within a setting: learner.gamma"]
    assert main(["compare", str(folder)]) == 0
    assert "Normalised by game" in capsys.readouterr().out
    figure = marl.plot(folder, labels=["MF-Q", "IQL"], csv=tmp_path / "a.csv")
    assert [axes.get_title() for axes in figure.axes] == ["beach_bar", "congestion"]
    ends = {(row[0], row[-1]): row[2] for row in rows(tmp_path / "a.csv")}
    assert (ends["MF-Q", "congestion"], ends["IQL", "beach_bar"]) == ("0.95", "1550.0")


@pytest.mark.filterwarnings("error::UserWarning")
def test_games_that_cannot_be_pooled_stay_raw_and_unranked(make, tmp_path):
    first, second, third, _ = two_games(make)
    alone = marl.compare(first + third)
    assert ([own["iqm"] for own in alone["settings"]], alone["beats"]) == ([0.95, 1450], [])
    lacking = marl.compare(first + second + third, out=tmp_path / "a.png")
    assert [own["probability"] for own in lacking["beats"]] == [1, 0]
    assert "not ranked" in lacking["notes"][0]


def test_sizes_of_one_game_keep_their_raw_values(make):
    for agents, name in product((10, 50), ("iql", "mfq")):
        runs = make(f"{agents}{name}", [agents], {"env.kwargs.agents": agents, "algorithm": name})
    result = marl.compare(runs[0].parent)
    assert [own["iqm"] for own in result["settings"]] == [10, 10, 50, 50]
    assert (len(result["beats"]), result["normalisation"]) == (12, None)
    assert "env.kwargs.agents" in result["notes"][0]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(
    ("draw", "shifts", "least"),
    [
        ("normal", [0], 0.94),
        ("lognormal", [0], 0.92),
        ("normal", [0, 2], 0.94),
        ("normal", [0, 5, 9], 0.94),
    ],
)
def test_an_interquartile_means_interval_covers(seeds, draw, shifts, least):
    sample = getattr(np.random.default_rng(0), draw)
    games = [shift + sample(size=(10_000, seeds)) for shift in shifts]
    truth = statistics.interquartile_mean(np.ravel(games))
    errors = abs(statistics.interquartile_mean(*games) - truth)
    assert least < np.mean(errors <= statistics.margin_of_error(*games)) < 0.999


def coverage(truth, intervals):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(("lead", "games"), [(0, 1), (2, 1), (0, 2)])
def test_a_probabilitys_interval_covers(seeds, lead, games):
    """It depends only on ranks, so this holds for lognormal values too."""
    trials = np.random.default_rng(0).normal([[lead], [0]], size=(400, games, 2, seeds))
    assert coverage(ndtr(lead / 2**0.5), map(statistics.improvement_interval, trials)) > 0.93


@pytest.mark.parametrize(("seeds", "lead"), [*product(SEEDS, [0]), (3, 1), (8, 1)])
def test_a_tournaments_intervals_cover(seeds, lead):
    """Seeds have normal strengths, and play 20 games a pair."""
    rng, scores, chances = np.random.default_rng(0), [], []
    for ours, theirs in rng.normal([[lead], [0]], size=(200, 2, seeds)):
        table = rng.binomial(20, expit(ours[:, None] - theirs)) / 20
        scores.append(statistics.tournament_interval([table]))
        slack = np.hypot(*(statistics.opponents_margin([own]) for own in (table, 1 - table.T)))
        chances.append(statistics.improvement_interval([(table.mean(1), 1 - table.mean(0))], slack))
    strengths = np.concatenate([half := rng.normal(size=500), -half])
    values = expit(lead + strengths[:, None] - strengths).mean(axis=1)
    assert coverage(statistics.interquartile_mean(values), scores) > 0.92
    assert coverage(statistics.probability_of_improvement(values, 1 - values), chances) > 0.92


def test_a_clear_lead_is_found_from_four_seeds_and_not_from_three(make):
    ours, theirs = make("a", [5, 6, 7, 8]), make("b", [1, 2, 3, 4], {"algorithm": "iql"})
    three, four = (marl.compare(ours[:n] + theirs[:n])["beats"][0]["interval"] for n in (3, 4))
    assert three[0] < 0.5 < four[0] < four[1] == 1


def test_what_seeds_cannot_show_is_said(make, capsys):
    runs = pair(make)
    assert main(["compare", *map(str, runs)]) == 0
    assert "algorithm=iql: unknown\nnote: a single seed" in capsys.readouterr().out
    assert "single seed" in marl.compare(runs)["beats"][0]["note"]
    assert "all seeds agree" in marl.compare(make("a", [0.1] * 3))["settings"][0]["note"]
    with pytest.raises(MarlError, match="is nan for"):
        marl.compare(runs, lambda run: np.nan)


def test_text_stays_text(make, tmp_path, saved):
    name, table = "cost_$_per_$", tmp_path / "a.csv"
    runs = [
        make(n, [{name: -1}], {"env.kwargs.unit": own})[0] for n, own in enumerate(["$a$", name])
    ]
    marl.compare(runs, name, out=tmp_path / "a.png")
    assert not any(own.get_parse_math() for own in saved[0].axes[0].get_yticklabels())
    figure = marl.plot(
        runs, tmp_path / "a.png", name, labels=[r"$\alpha$", "_$5 or $6"], title=name
    )
    shown = [(own.get_text(), own.get_parse_math()) for own in figure.axes[0].get_legend().texts]
    assert shown == [(r"$\alpha$", True), ("_$5 or $6", False)]
    marl.plot(runs, None, name, labels=["=2+2", "-1.5"], csv=table)
    assert {(row[0], row[2]) for row in rows(table)[1:]} == {("'=2+2", "-1.0"), ("-1.5", "-1.0")}
    marl.compare(runs, name, labels=["@a", "-1+2"], csv=table)
    assert rows(table)[-1][:2] == ["'-1+2", "'@a"]


def test_a_runs_name_stays_text_in_the_heat_map(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/release-1/pool", tmp_path / "cost_$_per_$")
    words = ["tournament", str(run), "random", "--games", "1", "--out", str(tmp_path / "a.svg")]
    assert main(words) == 0
    assert "cost_$_per_$" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize("command", [marl.plot, marl.compare])
@pytest.mark.parametrize("option", ["out", "csv"])
def test_a_failed_write_leaves_the_earlier_file_alone(trained, tmp_path, command, option):
    resource = pytest.importorskip("resource")
    (file := tmp_path / "a.svg").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(MarlError, match="cannot write"):
            command(trained, **{option: file})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["earlier"]


def test_each_file_is_read_once(make, monkeypatch):
    runs, reads, open_path = pair(make), Counter(), Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: reads.update([p]) or open_path(p, *a, **k))
    marl.compare(runs)
    assert {reads[run / name] for run in runs for name in ("config.yaml", "metrics.jsonl")} == {1}


@pytest.mark.parametrize("command", [marl.plot, marl.compare])
def test_a_run_without_metrics_is_told_why(make, command):
    run, other = pair(make)
    best = shutil.copytree(other, run / "best", ignore=shutil.ignore_patterns("metrics.jsonl"))
    (other / "metrics.jsonl").write_text("")
    causes = {"champion": "policy only", best: f"they are in {run}", other: "no metrics yet"}
    for (path, cause), metric in product(causes.items(), (None, "return/red")):
        with pytest.raises(MarlError, match=cause):
            command(path, metric=metric)
    with pytest.warns(UserWarning, match="policy only.* left out"):
        command([run, "champion"])


def test_a_metric_has_a_direction(make, capsys):
    name = "evaluation/exploitability"
    runs = make("good", [{name: 0.1}, {name: 0.2}]) + make(
        "bad", [{name: 3}, {name: 4}], {"algorithm": "iql"}
    )
    result = marl.compare(runs, name)
    assert (result["direction"], result["beats"][0]["probability"]) == ("min", 1)
    assert marl.compare(runs, name, direction="max")["beats"][0]["probability"] == 0
    assert main(["compare", *map(str, runs), "--metric", name]) == 0
    assert "mfq" in capsys.readouterr().out.splitlines()[1]


def test_an_unfinished_run_is_left_out_and_named(make):
    *_, short = runs = make("own", [5, 6, 100], {"steps": 3000})
    (short / "metrics.jsonl").write_text(json.dumps({"steps": 2000, "return/agent": 100}) + "\n")
    result = marl.compare(runs)
    assert result["settings"][0]["values"] == [5, 6]
    assert result["notes"] == [f"{short} is left out, since it has taken only 66% of its steps"]
    assert "no run is finished" in marl.compare(short)["notes"][0]


def test_by_default_runs_are_ranked_by_their_evaluations(make):
    runs = make("own", [{"return/agent": 1, "evaluation/score": score} for score in (7, 8)])
    result = marl.compare(runs)
    assert (result["metric"], result["settings"][0]["values"]) == ("evaluation/score", [7, 8])
    mixed = marl.compare([*runs, *make("unscored", [2])])
    assert mixed["metric"] == "return/agent"
    assert "not all runs were evaluated" in mixed["notes"][0]


def test_by_default_self_play_runs_meet_in_a_tournament(make, battle_run):
    ours, theirs = (
        make(str(x), [{"return/red": 1}], {"learner.gamma": x}, battle_run) for x in (0, 1)
    )
    assert marl.compare(ours + theirs, games=2)["metric"] == "tournament"
    assert "does not show skill" in marl.compare(ours)["notes"][0]
