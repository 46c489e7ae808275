"""Reads a road network's files: its links, trips and nodes in the TNTP format, and tolls as CSV."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from marl.config.reader import read_users_text
from marl.envs.games.routing.roads import Roads, ShortestRoutes, Trips
from marl.errors import MarlError

MAX_BYTES = 100_000_000
MAX_NODE = 2**53
TOTAL_TOLERANCE = 1e-3  # of a file's stated total of trips, whose entries may have been rounded
TOLL_COLUMNS = ("from", "to", "toll")
_BLANK = ' \t\xa0;,"`\x1a'
LINK_COLUMNS = ("init node", "term node", "capacity", "length", "free flow time", "b", "power")


class _File:
    """The lines of a user's file, with what is needed to say where one is wrong."""

    def __init__(self, path: str, key: str) -> None:
        if not isinstance(path, str):
            raise MarlError(f"env.kwargs.{key} must be the path of a file, not {path!r:.60}")
        self.path, self.line = Path(path).expanduser(), 0
        self._lines = re.split(r"\r\n?|\n", read_users_text(self.path, MAX_BYTES, f"a {key} file"))
        self._metadata: dict[str, tuple[int, str]] = {}

    def lines(self) -> Iterator[str]:
        """Yield each line that is not blank."""
        for number, text in enumerate(self._lines, 1):
            self.line = number
            if text.strip(_BLANK):
                yield text

    def __iter__(self) -> Iterator[str]:
        """Yield each line of data in a TNTP file, less comments (after ~) and <NAME> metadata."""
        for line in self.lines():
            if tag := re.match(r'[\s"]*<([^>]*)>(.*)', line):
                self._metadata[" ".join(tag[1].upper().split())] = self.line, tag[2]
            elif (text := line.partition("~")[0]).strip(_BLANK):
                yield text

    def stated(self, name: str) -> float | None:
        """The number in the metadata called `name`, whose line becomes the present one."""
        if name not in self._metadata:
            return None
        self.line, text = self._metadata[name]
        return self.number(text.partition("~")[0].strip(_BLANK), f"<{name}>")

    def number(self, word: str, what: str, least: float = 0) -> float:
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and value >= least):
            wanted = f"a number from {least:g} up" if math.isfinite(least) else "a number"
            raise self.fault(f"{what} must be {wanted}, not {word.strip()!r:.40}")
        return value

    def node(self, word: str, what: str) -> int:
        if (value := self.number(word, what)) % 1 or value >= MAX_NODE:
            raise self.fault(f"{what} must be a node's number, not {word.strip()!r:.40}")
        return int(value)

    def fault(self, words: str) -> MarlError:
        return MarlError(f"{self.path}, line {self.line}: {words}")


def _rows(file: _File, columns: tuple[str, ...]) -> Iterator[list[str]]:
    """Yield the words of each row of a TNTP table that starts with `columns`, less any heading."""
    for count, text in enumerate(file):
        words = text.replace(";", " ").split()
        if not count and words[0][0].isalpha() and not any(map(str.isdecimal, words[1:])):
            continue
        if len(words) < len(columns):
            raise file.fault(
                f"a row needs {len(columns)} numbers ({', '.join(columns)}), and this has "
                f"{len(words)}"
            )
        yield words


def read_roads(path: str) -> Roads:
    """Read the links of a TNTP network file. Its lengths, speeds and tolls play no part."""
    file, ends, numbers = _File(path, "network"), [], []
    for words in _rows(file, LINK_COLUMNS):
        ends.append([file.node(words[at], LINK_COLUMNS[at]) for at in (0, 1)])
        capacity, time, b, power = (file.number(words[at], LINK_COLUMNS[at]) for at in (2, 4, 5, 6))
        if b and not capacity:
            raise file.fault("capacity must be above 0; if the link is closed, remove its row")
        numbers.append((capacity or 1, time, b, power))
    if not ends:
        raise MarlError(f"{file.path} has no links; it must be a TNTP network file")
    if (stated := file.stated("NUMBER OF LINKS")) not in (None, len(ends)):
        raise file.fault(
            f"<NUMBER OF LINKS> is {stated:g}, and the file has {len(ends)}; if none is missing, "
            "correct this line"
        )
    nodes, indices = np.unique(ends, return_inverse=True)
    tails, heads = indices.reshape(-1, 2).T
    columns = zip(("capacity", "free_flow_time", "b", "power"), np.array(numbers).T, strict=True)
    first = int(nodes.searchsorted(file.stated("FIRST THRU NODE") or 0))
    return Roads(nodes=nodes, first_through=first, tails=tails, heads=heads, **dict(columns))


def read_trips(path: str, roads: Roads) -> Trips:
    """Read a TNTP trips file for `roads`. Trips within a zone use no road, and are left out."""
    file, index = _File(path, "trips"), {node: n for n, node in enumerate(roads.nodes.tolist())}
    found: dict[tuple[int, int], tuple[float, int]] = {}  # each pair's trips, and their line
    total = 0.0
    for origin, destination, count in _trip_entries(file):
        total += count
        if not count or origin == destination:
            continue
        if unknown := [node for node in (origin, destination) if node not in index]:
            raise file.fault(f"no link of the network starts or ends at node {unknown[0]}")
        if (pair := (index[origin], index[destination])) in found:
            raise file.fault(f"line {found[pair][1]} has trips from {origin} to {destination} too")
        found[pair] = count, file.line
    if not found:
        raise MarlError(f"{file.path} has no trips between two nodes; it must be a TNTP trips file")
    stated = file.stated("TOTAL OD FLOW")
    if stated is not None and abs(stated - total) > TOTAL_TOLERANCE * total:
        raise file.fault(
            f"<TOTAL OD FLOW> is {stated:.10g}, and the trips sum to {total:.10g}; if none is "
            "missing, correct this line"
        )
    pairs = sorted(found)
    origins, destinations = np.array(pairs).T
    trips = Trips(origins, destinations, np.array([found[pair][0] for pair in pairs]))
    if (is_cut := np.isinf(ShortestRoutes(roads, trips, roads.free_flow_time).costs)).any():
        file.line = found[pair := pairs[is_cut.argmax()]][1]
        raise file.fault("the network has no route from {} to {}".format(*roads.nodes[list(pair)]))
    return trips


def _trip_entries(file: _File) -> Iterator[tuple[int, int, float]]:
    origin = None
    for text in file:
        if heading := re.match(r"\s*origin\s*([^\s;]*)(.*)", text, re.IGNORECASE):
            origin, text = file.node(heading[1], "an origin"), heading[2]
        words = text.replace(";", " ").replace(":", " : ").split()
        if words and (origin is None or len(words) % 3 or set(words[1::3]) != {":"}):
            wanted = "'Origin 1'" if origin is None else "'destination : trips;'"
            raise file.fault(f"expected {wanted}, not {text.strip()!r:.60}")
        for destination, count in zip(words[::3], words[2::3], strict=True):
            yield origin or 0, file.node(destination, "a destination"), file.number(count, "trips")


def read_positions(path: str, roads: Roads) -> np.ndarray:
    """Read a TNTP node file, and return the x and y of each node of `roads`, as [nodes, 2]."""
    file = _File(path, "nodes")
    found = {
        file.node(node, "node"): (file.number(x, "x", -math.inf), file.number(y, "y", -math.inf))
        for node, x, y, *_ in _rows(file, ("node", "x", "y"))
    }
    if missing := [node for node in roads.nodes.tolist() if node not in found]:
        raise MarlError(f"{file.path} has no position for node {missing[0]}")
    return np.array([found[node] for node in roads.nodes.tolist()])


def read_tolls(path: str, roads: Roads) -> np.ndarray:
    """Read each link's toll from a CSV file that has the columns `from`, `to` and `toll`.

    A link that has no row, or an empty cell, has no toll. Parallel links take their rows in order.
    """
    file, tolls, untolled = _File(path, "tolls"), np.zeros(len(roads.tails)), defaultdict(list)
    for link, ends in enumerate(roads.nodes[np.array([roads.tails, roads.heads]).T].tolist()):
        untolled[tuple(ends)].append(link)
    delimiter, rows = _toll_rows(file)
    for row in rows:
        ends = tuple(file.node(row[name], f"'{name}'") for name in ("from", "to"))
        if not untolled.get(ends):
            raise file.fault(
                "the network has no {}link from {} to {}".format(
                    "further " if ends in untolled else "", *ends
                )
            )
        link, toll = untolled[ends].pop(0), row["toll"].strip() or "0"
        if delimiter == "\t" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", toll):
            raise file.fault(
                f"the comma in {toll} may mark decimals or thousands; use a point or none"
            )
        toll = toll if delimiter == "," else toll.replace(",", ".")
        # Shortest routes need links that cost something, so a subsidy stops at the free-flow time.
        tolls[link] = file.number(toll, "this link's toll", 0 - roads.free_flow_time[link])
    return tolls


def _toll_rows(file: _File) -> tuple[str, Iterator[dict[str, str]]]:
    """Find a CSV file's heading below any title, and return its delimiter and its rows by name."""
    for heading in (lines := file.lines()):
        # A spreadsheet that writes decimal commas puts semicolons between its cells.
        delimiter = max(",;\t", key=heading.count)
        names = [name.strip().lower() for name in next(csv.reader([heading], delimiter=delimiter))]
        if all(names.count(name) == 1 for name in TOLL_COLUMNS):
            break
    else:
        raise MarlError(f"{file.path} has no heading that names the columns from, to and toll once")

    def rows() -> Iterator[dict[str, str]]:
        has_tolls = False
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            row = dict(zip(names, cells, strict=False))
            if any(map(str.strip, cells[len(names) :])) or row.keys() < {*row, *TOLL_COLUMNS}:
                raise file.fault(f"this row has {len(cells)} cells, and the heading {len(names)}")
            has_tolls |= bool(row["toll"].strip())
            yield row
        if not has_tolls:
            raise MarlError(f"{file.path} gives no toll; write 0 for a free link")

    return delimiter, rows()
