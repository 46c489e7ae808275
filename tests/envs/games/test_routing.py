"""Route choice: closed forms, routes that are listed as they are needed, and the files."""

import csv
import re

import numpy as np
import pytest
from scipy.optimize import minimize

import marl
from marl.envs import Routing
from tests.games.modelled import solved
from tests.helpers import assert_same_run, small_omd

NETWORK = """<NUMBER OF ZONES> 2
<FIRST THRU NODE> 1
<NUMBER OF LINKS> 3
<END OF METADATA>

~\tinit_node\tterm_node\tcapacity\tlength\tfree_flow_time\tb\tpower\tspeed\ttoll\tlink_type\t;
\t1\t2\t10\t1\t2\t0.15\t4\t0\t0\t1\t;
\t1\t3\t20\t1\t1\t0.15\t4\t0\t0\t1\t;
\t3\t2\t20\t1\t1.5\t1.5E-01\t4\t0\t0\t1;
"""
TRIPS = """<NUMBER OF ZONES> 3
<TOTAL OD FLOW> 37.5
<END OF METADATA>

Origin \t1
    1 :      2.0;     2 :     30.0;
    3 :      0.0;
Origin 3
 2 : 5.5 ;
"""


def written(folder, links, trips, first=1):
    """Overrides for links of (from, to, capacity, time, b, power), and trips by pair."""
    rows = (f"{u} {v} {c} 1 {t} {b} {p} 0 0 1 ;" for u, v, c, t, b, p in links)
    (folder / "net.tntp").write_text("\n".join([f"<FIRST THRU NODE> {first}", *rows]))
    entries = (f"Origin {u}\n{v} : {count};" for (u, v), count in trips.items())
    (folder / "trips.tntp").write_text("\n".join(entries))
    return f"env.kwargs.network={folder}/net.tntp", f"env.kwargs.trips={folder}/trips.tntp"


def column(run, name, table="links"):
    with (run / f"{table}.csv").open(newline="") as file:
        cells = [row[name] for row in csv.DictReader(file)]
    return cells if name == "nodes" else np.array(cells, float)


def test_braess(tmp_path):
    selfish, found = solved("routing", tmp_path)
    best, optimum = solved("routing", tmp_path, goal="optimum")
    assert found["info"] == pytest.approx({"total_travel_time": 552, "relative_gap": 0}, abs=1e-5)
    assert column(selfish, "flow") == pytest.approx([4, 2, 2, 2, 4])
    assert sorted(column(selfish, "nodes", "routes")) == ["1 3 2", "1 3 4 2", "1 4 2"]
    assert optimum["info"]["total_travel_time"] == pytest.approx(498)
    assert (optimum["price_of_anarchy"], optimum["is_global"]) == (pytest.approx(552 / 498), True)
    assert optimum["exploitability"] == pytest.approx(83 - 70)  # by the short cut
    assert column(best, "toll") == pytest.approx([30, 3, 3, 0, 30], abs=1e-4)
    _, tolled = solved("routing", tmp_path, f"env.kwargs.tolls={best}/links.csv")
    assert tolled["info"]["total_travel_time"] == pytest.approx(498)


@pytest.mark.parametrize("power", [1, 4])
def test_pigou(tmp_path, power):
    # Two parallel links take 1 and flow ^ power. All take the second, where a share x should.
    files = written(tmp_path, [(1, 2, 1, 1, 0, 0), (1, 2, 1, 1e-9, 1e9, power)], {(1, 2): 1})
    run, found = solved("routing", tmp_path, *files, goal="optimum")
    x = (power + 1) ** (-1 / power)
    assert column(run, "flow") == pytest.approx([1 - x, x], abs=1e-5)
    assert column(run, "toll") == pytest.approx([0, power / (power + 1)], abs=1e-5)
    assert found["price_of_anarchy"] == pytest.approx(1 / (1 - x + x ** (power + 1)), rel=2e-3)
    tolled, _ = solved("routing", tmp_path, *files, f"env.kwargs.tolls={run}/links.csv")
    assert column(tolled, "flow") == pytest.approx([1 - x, x], abs=1e-5)


def city(folder, side=4):
    rng, numbers = np.random.default_rng(0), np.arange(side**2).reshape(side, side) + 1
    pairs = [
        (u, v)
        for grid in (numbers, numbers.T)
        for u, v in zip(grid[:-1].flat, grid[1:].flat, strict=True)
    ]
    links = [
        (*ends, rng.uniform(1, 3), rng.uniform(1, 2), 0.15, 4)
        for u, v in pairs
        for ends in ((u, v), (v, u))
    ]
    trips = {(1, side**2): 9, (side, side**2 - side + 1): 8, (side**2, 2): 6}
    return written(folder, links, trips), np.array(links), trips


@pytest.mark.parametrize("goal", ["equilibrium", "optimum"])
def test_routes_are_listed_until_the_flows_are_those_over_all_routes(tmp_path, monkeypatch, goal):
    monkeypatch.setattr("marl.envs.games.routing.game.FIRST_ROUNDS", 1)
    files, links, trips = city(tmp_path)
    run, found = solved("routing", tmp_path, *files, goal=goal)
    # The same, by a general solver over each pair's flow on each link, which lists no routes.
    tails, heads, capacity, time, b, _ = links.T
    crossings = (heads == (nodes := np.arange(1, 17)[:, None])) * 1.0 - (tails == nodes)
    wanted = [count * ((nodes == v) * 1.0 - (nodes == u)) for (u, v), count in trips.items()]
    matrix, factor = np.kron(np.eye(3), crossings[1:]), 1 if goal == "optimum" else 1 / 5

    def objective(flat):
        load = (flows := flat.reshape(3, -1).sum(axis=0)) / capacity
        slope = time * (1 + 5 * factor * b * load**4)
        return flows @ (time * (1 + factor * b * load**4)) / 100, np.tile(slope, 3) / 100

    rest = np.array(wanted)[:, 1:].ravel()
    balance = {"type": "eq", "fun": lambda x: matrix @ x - rest, "jac": lambda _: matrix}
    options = {"constraints": balance, "bounds": [(0, None)] * 144, "tol": 1e-12}
    reference = minimize(objective, np.zeros(144), jac=True, options={"maxiter": 500}, **options).x
    assert found["info"]["relative_gap"] < 2e-6
    assert column(run, "flow") == pytest.approx(reference.reshape(3, -1).sum(axis=0), abs=0.02)
    # The run keeps its routes, though a new game would list others.
    monkeypatch.undo()
    assert marl.exploit(run)["return"] == pytest.approx(found["return"])
    assert marl.flows(run)["crowd"].max() < 9 / 23


def test_a_stopped_run_resumes_with_its_routes(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.envs.games.routing.game.FIRST_ROUNDS", 1)
    files, _, _ = city(tmp_path)
    whole, _ = solved("routing", tmp_path, *files)
    config = marl.load_config("routing", *files, algorithm="solver")
    with marl.Trainer(config, tmp_path / "cut", progress=False) as trainer:
        trainer.train(7)
    assert_same_run(marl.resume(trainer.path, progress=False), whole)


def test_a_run_plays_other_capacities_and_refuses_other_links(tmp_path):
    files, links, trips = city(tmp_path)
    run, found = solved("routing", tmp_path, *files)
    written(tmp_path, links * [1, 1, 2, 1, 1, 1], trips)
    assert marl.exploit(run)["return"] > found["return"]
    written(tmp_path, links[::-1], trips)
    with pytest.raises(marl.MarlError, match="routes belong to other links"):
        marl.exploit(run)


def test_exploitability_counts_routes_that_are_not_listed(tmp_path):
    (tolls := tmp_path / "tolls.csv").write_text("from,to,toll\n3,4,100")
    run, _ = solved("routing", tmp_path, f"env.kwargs.tolls={tolls}", "env.kwargs.routes=2")
    free = marl.exploit(run, overrides="env.kwargs.tolls=null")
    assert free["exploitability"] == pytest.approx(83 - 70, abs=1e-3)


def test_too_few_routes_end_without_converging(tmp_path):
    with pytest.warns(UserWarning, match="not converged"):
        _, found = solved(
            "routing", tmp_path, *city(tmp_path)[0], "env.kwargs.routes=2", "steps=200"
        )
    assert found["info"]["relative_gap"] > 1e-3


def test_edited_files_are_another_game(tmp_path):
    files, links, trips = city(tmp_path)
    run, _ = solved("routing", tmp_path, *files, goal="optimum")
    written(tmp_path, links, trips | {(1, 16): 4})
    with pytest.raises(marl.MarlError, match="environment has been edited"):
        marl.resume(run, steps=9000, progress=False)
    with pytest.raises(marl.MarlError, match="another game"):
        marl.exploit(run, optimum=run)
    marl.resume(run, steps=9000, progress=False, accept_changes=True)
    afresh, _ = solved("routing", tmp_path, *files, goal="optimum")
    assert column(run, "toll").tolist() == column(afresh, "toll").tolist()


def test_the_gap_counts_routes_that_are_not_listed(tmp_path):
    links = [(1, 2, 1, 1, 1, 1)] * 3
    game = Routing(
        1, routes=2, **dict(x[11:].split("=") for x in written(tmp_path, links, {(1, 2): 2}))
    )
    assert game.crowd_info(0, np.array([[0.5, 0.5]])) == {
        "total_travel_time": 4,
        "relative_gap": 0.5,
    }


@pytest.mark.parametrize(("first", "time"), [(1, 2), (4, 9)])
def test_a_route_passes_no_zone(tmp_path, first, time):
    links = [(1, 3, 1, 1, 0, 0), (3, 2, 1, 1, 0, 0), (1, 40, 1, 0, 0, 0), (40, 2, 1, 9, 0, 0)]
    files = written(tmp_path, links, {(1, 2): 1}, first)
    assert solved("routing", tmp_path, *files)[1]["return"] == pytest.approx(-time)


def test_it_is_learned_from_samples(train):
    run = train(small_omd("routing", "network.encoder=table"))
    assert marl.read_metrics(run)["info/total_travel_time"][-1] == pytest.approx(552, rel=0.1)


def read(folder, network=NETWORK, trips=TRIPS, encoding="utf-8", **more):
    texts = {"network": network, "trips": trips, **more}
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode(encoding))
    return Routing(1, **{name: str(folder / name) for name in texts})


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (str, "utf-8-sig"),
        (str, "utf-16"),
        (lambda text: text.replace("\n", "\r\n") + "~ Zürich", "cp1252"),
        (lambda text: text.replace("\n", "\r") + "\x1a", "utf-8"),
        (lambda text: text.replace("\t", "\xa0 ").lower().rstrip(), "utf-8"),
        (lambda text: text.replace(";", "").replace(" :", ":"), "utf-8"),
        (lambda text: re.sub("<.*\n|~", "", text), "utf-8"),
        (lambda text: text.replace("\n", "\t\t ~ a note\n"), "utf-8"),
    ],
)
def test_files_as_they_are_saved(tmp_path, change, encoding):
    game = read(tmp_path, change(NETWORK), change(TRIPS), encoding)
    assert np.array(game.trips).tolist() == [[0, 2], [1, 1], [30, 5.5]]
    assert game.roads.times(np.array([10, 0, 40])) == pytest.approx([2.3, 1, 1.5 * 3.4])


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("network", "\t20\t1\t1\t", "\t2O\t1\t1\t", "line 8: capacity must be a number"),
        ("network", "\t10\t1\t2\t", "\t0\t1\t2\t", "line 7: capacity must be above 0"),
        (
            "network",
            "\t10\t1\t2\t",
            "\t10\t1\t-2\t",
            "line 7: free flow time must be a number from 0",
        ),
        ("network", "1.5E-01\t4\t0\t0\t1;", "", "line 9: a row needs 7 numbers"),
        ("network", "\t3\t2\t", "\t3.5\t2\t", "line 9: init node must be a node's number"),
        ("network", "LINKS> 3", "LINKS> 4", "line 3: <NUMBER OF LINKS> is 4, and the file has 3"),
        ("network", NETWORK, "", "has no links"),
        ("network", NETWORK, TRIPS, "line 5: a row needs 7"),
        ("trips", "30.0", "nan", "line 6: trips must be a number"),
        ("trips", "2 : 5.5", "9 : 5.5", "line 9: no link of the network starts or ends at node 9"),
        ("trips", "2 : 5.5", "1 : 5.5", "line 9: the network has no route from 3 to 1"),
        ("trips", "2 : 5.5", "2 5.5", "line 9: expected 'destination : trips;'"),
        ("trips", "Origin 3", "Origin 1", "line 9: line 6 has trips from 1 to 2 too"),
        ("trips", "Origin \t1", "", "line 6: expected 'Origin 1'"),
        ("trips", " 2 : 5.5 ;", "", "line 2: <TOTAL OD FLOW> is 37.5, and the trips sum to 32"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, name, old, new, words):
    text = {"network": NETWORK, "trips": TRIPS}[name]
    assert old in text
    with pytest.raises(marl.MarlError, match=f"{name},? {re.escape(words)}"):
        read(tmp_path, **{name: text.replace(old, new)})


@pytest.mark.parametrize(
    "text",
    [
        "from,to,toll\n3,2,1.5",
        '\ufeff"Toll", From ,To,note\r\n"1.5", 3, 2,"a, b"\r\n,1,2,\r\n,,,\r\n',
        "sep=;\nTolls for 2030\nfrom;to;name;toll\n3;2;~2 km;1,5\n",
        "from\tto\ttoll\n\n3.0\t2\t15e-1\n",
    ],
)
def test_tolls_as_they_are_saved(tmp_path, text):
    assert read(tmp_path, tolls=text).tolls.tolist() == [0, 0, 1.5]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("from,to,price\n1,2,3", "no heading that names the columns"),
        ("from,to,toll\n1,2,", "gives no toll"),
        ("from,to,toll\n1,2", "line 2: this row has 2 cells"),
        ("from\tto\ttoll\n1\t2\t1,300", "line 2: the comma in 1,300 may mark"),
        ("from,to,toll\n2,1,3", "line 2: the network has no link from 2 to 1"),
        ("from,to,toll\n1,2,3\n1,2,4", "line 3: the network has no further link"),
        ("from,to,toll\n1,2,3,5", "line 2: this row has 4 cells"),
        ("from,to,toll\n1,2,-3", "line 2: this link's toll must be a number from -2 up"),
    ],
)
def test_bad_tolls_are_refused(tmp_path, text, words):
    with pytest.raises(marl.MarlError, match=words):
        read(tmp_path, tolls=text)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(marl.MarlError, match=r"both env\.kwargs\.network and"):
        Routing(1, network="a")
    with pytest.raises(marl.MarlError, match=r"cannot read .*nowhere"):
        Routing(1, tolls=str(tmp_path / "nowhere"))
    with pytest.raises(marl.MarlError, match="no position for node 3"):
        read(tmp_path, nodes="Node X Y ;\n1 -96.7 43.6 ;\n2 0 0 ;")
