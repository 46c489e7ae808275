"""`Routing`: static traffic assignment, as a mean-field game of one step."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from marl.envs.games.mean_field_game import MeanFieldGame, Table
from marl.envs.games.routing.files import read_positions, read_roads, read_tolls, read_trips
from marl.envs.games.routing.roads import Roads, ShortestRoutes, Trips
from marl.errors import MarlError

ROUTES = 16  # that a pair can choose among at one time, by default
FIRST_ROUNDS = 15  # of loading the network, for each goal, that list the first routes
LEAST_GAIN = 1e-10  # of a route's cost, for which another is listed
LEAST_USED = 1e-6  # of a pair's trips, on a route that is reported
# Braess (1968): two routes from node 1 to node 2, and a short cut from 3 to 4 that slows everyone.
# Two links take 10 × their flow, which a tiny time and a huge b put in the usual form.
BRAESS = Roads(
    nodes=np.arange(1, 5),
    first_through=0,
    tails=np.array([0, 0, 2, 2, 3]),
    heads=np.array([2, 3, 1, 3, 1]),
    capacity=np.ones(5),
    free_flow_time=np.array([1e-12, 50, 50, 10, 1e-12]),
    b=np.array([1e13, 0.02, 0.02, 0.1, 1e13]),
    power=np.ones(5),
)
BRAESS_TRIPS, BRAESS_ROUTES = Trips(np.array([0]), np.array([1]), np.array([6.0])), 3
BRAESS_POSITIONS = np.array([[0, 0], [3, 0], [1.5, 1], [1.5, -1]])


class Routing(MeanFieldGame):
    """Drivers choose routes through a road network, and pay their travel time and any tolls.

    A place is a pair of an origin and a destination, and an action is one of that pair's listed
    routes, of which there are up to `routes`. The solver lists others as they become shortest.

    `network` and `trips` are TNTP files, and without them it is Braess's network. `tolls` is a CSV
    file with the columns from, to and toll, in units of time. `nodes` is a TNTP file of positions,
    for pictures.
    """

    horizon, agents, has_concave_return = 1, 1000, True

    def __init__(
        self,
        games: int,
        agents: int | None = None,
        network: str | None = None,
        trips: str | None = None,
        tolls: str | None = None,
        nodes: str | None = None,
        routes: int | None = None,
    ) -> None:
        if (network is None) != (trips is None):
            raise MarlError(
                "routing needs both env.kwargs.network and env.kwargs.trips, or neither"
            )
        if routes is not None and not (isinstance(routes, Integral) and routes >= 2):
            raise MarlError(f"env.kwargs.routes must be a whole number from 2, not {routes!r}")
        self.roads = roads = BRAESS if network is None else read_roads(network)
        self.trips = BRAESS_TRIPS if trips is None else read_trips(trips, roads)
        self.tolls = np.zeros(len(roads.tails)) if tolls is None else read_tolls(tolls, roads)
        self._positions = None if network else BRAESS_POSITIONS
        self._positions = self._positions if nodes is None else read_positions(nodes, roads)
        self.places = len(self.trips.counts)
        self.actions = routes or (ROUTES if network else BRAESS_ROUTES)
        super().__init__(games, agents)
        self._listed: Any = None

    @property
    def routes(self) -> Any:
        """A sparse array of [places × actions, links], with a 1 for each link of each route."""
        if self._listed is None:
            self._listed = sparse.csr_array((self.places * self.actions, len(self.tolls)))
            self._list_first_routes()
        return self._listed

    def _list_first_routes(self) -> None:
        """List the routes that the method of successive averages visits on its way to each goal."""
        crowd, start = np.zeros((self.places, self.actions)), self.start()
        for goal in ("equilibrium", "optimum"):
            for turn in range(FIRST_ROUNDS):
                self._list_shortest(crowd, costs := self._link_costs(crowd, goal))
                best = self._route_costs(costs).argmin(axis=1)
                crowd *= turn / (turn + 1)
                crowd[np.arange(self.places), best] += start / (turn + 1)

    def start(self) -> np.ndarray:
        return self.trips.counts / self.trips.counts.sum()

    def legal(self, time: int) -> np.ndarray:
        return np.diff(self.routes.indptr).reshape(self.places, self.actions) > 0

    def link_flows(self, crowd: np.ndarray) -> np.ndarray:
        """The number of trips on each link, when `crowd` has their shares by pair and route."""
        return crowd.ravel() @ self.routes * self.trips.counts.sum()

    def _link_costs(self, crowd: np.ndarray, goal: str) -> np.ndarray:
        """What a trip on each link costs its driver or, if `goal` is the optimum, all drivers."""
        flows = self.link_flows(crowd)
        to_others = self.roads.marginal_tolls(flows) if goal == "optimum" else 0
        return self.roads.times(flows) + self.tolls + to_others

    def _route_costs(self, link_costs: np.ndarray) -> np.ndarray:
        costs = (self.routes @ link_costs).reshape(self.places, self.actions)
        return np.where(self.legal(0), costs, np.inf)

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return -(self.routes @ self._link_costs(crowd, "equilibrium")).reshape(crowd.shape)

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        tolls = self.roads.marginal_tolls(self.link_flows(crowd))
        return -(self.routes @ tolls).reshape(crowd.shape)

    def crowd_info(self, time: int, crowd: np.ndarray) -> dict[str, float]:
        flows, costs = self.link_flows(crowd), self._link_costs(crowd, self.solving_for)
        least = ShortestRoutes(self.roads, self.trips, costs).costs
        paid, needed = flows @ costs, self.trips.counts.sum() * crowd.sum(axis=1) @ least
        return {
            "total_travel_time": flows @ self.roads.times(flows),
            "relative_gap": max(1 - needed / paid, 0.0) if paid else 0.0,
        }

    def best_of_all(self, crowd: np.ndarray) -> np.ndarray:
        return -ShortestRoutes(self.roads, self.trips, self._link_costs(crowd, "equilibrium")).costs

    def revise_actions(self, crowd: np.ndarray) -> np.ndarray:
        return self._list_shortest(crowd[0], self._link_costs(crowd[0], self.solving_for))

    def _list_shortest(self, crowd: np.ndarray, link_costs: np.ndarray) -> np.ndarray:
        """List each pair's shortest route if it is worth listing, and return where it went.

        It takes an action that has no route, or else the one that the fewest of `crowd` take. So
        that routes in use are not swapped for ones that are barely shorter, it must gain more on
        the best listed route than that one gains on the pair's mean.
        """
        shortest = ShortestRoutes(self.roads, self.trips, link_costs)
        costs = self._route_costs(link_costs)
        best = costs.min(axis=1)
        with np.errstate(invalid="ignore"):  # an action without a route costs infinity
            excess = np.nansum(crowd * (costs - best[:, None]), axis=1) / self.start()
        pairs = np.flatnonzero(shortest.costs < best * (1 - LEAST_GAIN) - excess)
        rows = pairs * self.actions + np.where(self.legal(0), crowd, -1)[pairs].argmin(axis=1)
        is_new = np.zeros(crowd.size, bool)
        is_new[rows] = True
        if len(pairs):
            links, routes = shortest.links(pairs)
            new = sparse.csr_array((np.ones(len(links)), (rows[routes], links)), self.routes.shape)
            self._listed = sparse.diags_array(1.0 - is_new, format="csr") @ self.routes + new
            self._listed.sort_indices()  # so that a restored list sums in the same order
        return is_new.reshape(crowd.shape)

    def get_listed_actions(self) -> np.ndarray:
        return np.concatenate([self.routes.indptr, self.routes.indices])

    def set_listed_actions(self, listed: np.ndarray) -> None:
        roads, trips, shape = self.roads, self.trips, (self.places * self.actions, len(self.tolls))
        starts, links = np.split(listed, [shape[0] + 1])
        try:
            routes = sparse.csr_array((np.ones(len(links)), links, starts), shape)
            routes.check_format()
        except ValueError:
            fits = False
        else:  # a route leaves its origin, reaches its destination, and leaves all else it reaches
            crossings = _crossings(roads.departure(roads.tails), roads.heads, roads.vertices)
            wanted = _crossings(roads.departure(trips.origins), trips.destinations, roads.vertices)
            rows = np.flatnonzero(np.diff(starts))
            fits = not (routes[rows] @ crossings - wanted[rows // self.actions]).count_nonzero()
        if not fits or routes.nnz != len(links):
            raise MarlError(
                "the run's routes belong to other links, other pairs of origin and destination, or "
                "another env.kwargs.routes; solve or train this network afresh"
            )
        self._listed = routes

    def result_tables(self, crowd: np.ndarray) -> dict[str, Table]:
        roads, flows, routes = self.roads, self.link_flows(crowd), self.routes
        times, is_optimum = roads.times(flows), self.solving_for == "optimum"
        pairs, actions = np.nonzero(crowd[0] > LEAST_USED * self.start()[:, None])
        rows = pairs * self.actions + actions
        links: Table = {
            "from": roads.nodes[roads.tails],
            "to": roads.nodes[roads.heads],
            "flow": flows,
            "time": times,
            "toll": self.tolls + (roads.marginal_tolls(flows) if is_optimum else 0),
        }
        used: Table = {
            "place": pairs,
            "action": actions,
            "origin": roads.nodes[self.trips.origins[pairs]],
            "destination": roads.nodes[self.trips.destinations[pairs]],
            "flow": crowd[0, pairs, actions] * self.trips.counts.sum(),
            "time": (routes @ times)[rows],
            "nodes": [" ".join(map(str, roads.nodes[self._nodes_of(row)])) for row in rows],
        }
        return {"links": links, "routes": used}

    def _nodes_of(self, row: int) -> list[int]:
        """The nodes of the route in row `row` of `routes`, from its origin to its destination."""
        links = self.routes.indices[self.routes.indptr[row] : self.routes.indptr[row + 1]]
        after = dict(zip(self.roads.tails[links].tolist(), self.roads.heads[links], strict=True))
        nodes = [self.trips.origins[row // self.actions]]
        while nodes[-1] in after:
            nodes.append(after.pop(nodes[-1]))
        return nodes

    def draw_crowd(self, axes: Any, time: int, crowd: np.ndarray) -> None:
        from marl.envs.games.routing import drawing  # Matplotlib is slow to import

        known = self._positions
        positions = drawing.estimated_positions(self.roads) if known is None else known
        drawing.draw_roads(axes, self.roads, positions, flows := self.link_flows(crowd))
        axes.set_title(f"Total travel time {flows @ self.roads.times(flows):,.7g}")


def _crossings(leaving: np.ndarray, reaching: np.ndarray, vertices: int) -> Any:
    """A sparse array with a row for each move: -1 at the vertex it leaves, and 1 at the next."""
    identity = sparse.eye_array(vertices, format="csr")
    return identity[reaching] - identity[leaving]
