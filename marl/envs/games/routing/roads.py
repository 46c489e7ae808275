"""A road network: its links' travel times under load, and the shortest routes along them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra


class Trips(NamedTuple):
    """The demand for travel, with an entry for each pair of an origin and a destination."""

    origins: np.ndarray  # indices of nodes, as `destinations` are
    destinations: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Roads:
    """One-way links between nodes, each with a travel time of the Bureau of Public Roads' form.

    That time is `free_flow_time × (1 + b × (flow / capacity) ^ power)`. All fields but the first
    two have an entry for each link.
    """

    nodes: np.ndarray  # their numbers in the user's files, ascending; all else uses indices
    first_through: int  # a route may start or end at a node of a lower index, but not pass it
    tails: np.ndarray
    heads: np.ndarray
    capacity: np.ndarray
    free_flow_time: np.ndarray
    b: np.ndarray
    power: np.ndarray

    def delays(self, flows: np.ndarray) -> np.ndarray:
        """The time that congestion adds to each link, when they carry `flows`."""
        return self.free_flow_time * self.b * (flows / self.capacity) ** self.power

    def times(self, flows: np.ndarray) -> np.ndarray:
        """Each link's travel time, when they carry `flows`."""
        return self.free_flow_time + self.delays(flows)

    def marginal_tolls(self, flows: np.ndarray) -> np.ndarray:
        """The time that one more trip on each link costs all the others: flow × d time / d flow."""
        return self.power * self.delays(flows)

    def departure(self, nodes: np.ndarray) -> np.ndarray:
        """The vertex from which routes leave each of `nodes`, in the graph that is searched.

        A node that may not be passed has a second vertex for that, which no link leads to.
        """
        return nodes + len(self.nodes) * (nodes < self.first_through)

    @cached_property
    def vertices(self) -> int:
        return len(self.nodes) + self.first_through

    @cached_property
    def ends(self) -> np.ndarray:
        """A number for each link's two vertices, which parallel links share."""
        return self.departure(self.tails) * self.vertices + self.heads


class ShortestRoutes:
    """The cheapest route for each pair in `trips`, when the links of `roads` have these `costs`.

    The attribute `costs` has each route's total, which is infinite where there is no route.
    """

    def __init__(self, roads: Roads, trips: Trips, costs: np.ndarray) -> None:
        self._roads, self._trips = roads, trips
        by_cost = np.argsort(costs, kind="stable")
        self._ends, first = np.unique(roads.ends[by_cost], return_index=True)
        self._links = by_cost[first]  # of parallel links, the cheapest
        ends = np.array(np.divmod(self._ends, roads.vertices), np.int32)
        graph = sparse.csr_array((costs[self._links], tuple(ends)), shape=(roads.vertices,) * 2)
        sources, self._source = np.unique(roads.departure(trips.origins), return_inverse=True)
        distances, self._before = dijkstra(graph, indices=sources, return_predecessors=True)
        self.costs: np.ndarray = distances[self._source, trips.destinations]

    def links(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The links of the routes of `pairs`, and for each the index in `pairs` of its route."""
        routes, at = np.arange(len(pairs)), self._trips.destinations[pairs]
        found = [(routes[:0], routes[:0])]
        while len(routes):
            before = self._before[self._source[pairs[routes]], at].astype(np.int64)
            routes, at, before = (x[before >= 0] for x in (routes, at, before))
            ends = before * self._roads.vertices + at
            found.append((self._links[self._ends.searchsorted(ends)], routes))
            at = before
        links, routes = map(np.concatenate, zip(*found, strict=True))
        return links, routes
