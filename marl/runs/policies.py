"""Converts a run's policies to plain data for checkpoints, and rebuilds them from that data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter

from marl.agents.policy import NetworkPolicy
from marl.agents.policy_spec import PolicySpec
from marl.agents.scripted import is_script
from marl.config.schema import TeamConfig
from marl.core.interfaces import Backend, State
from marl.core.specs import Quirk, Weights
from marl.envs.adapters.saved_teams import read_team, write_team
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import PathLike, RunFolder
from marl.system.secrets import hidden

_SPEC = TypeAdapter(PolicySpec)


@dataclass(frozen=True)
class SavedPolicy:
    """One trained policy as plain data: its spec and its weights."""

    spec: PolicySpec
    weights: Sequence[Weights]  # for each network
    subs: Sequence[Weights] = ()  # of each learner's sub-networks, which only `init` reads

    @classmethod
    def of(cls, policy: NetworkPolicy) -> Self:
        return cls(policy.spec, [network.get_weights() for network in policy.networks])

    def build(self, backend: Backend, parts: Parts) -> NetworkPolicy:
        """Make a playable policy on `backend`, finding its algorithm and network in `parts`."""
        spec = self.spec
        code = parts.network_code(spec.network, spec.mean_action, backend.name)
        networks = [backend.network(spec.network, weights, code) for weights in self.weights]
        mean_field = parts.mean_field(spec.mean_action) if spec.mean_action else None
        return NetworkPolicy(
            spec, networks, parts.algorithm(spec.algorithm, spec.options), mean_field
        )

    def to_state(self) -> State:
        return {
            "spec": hidden(_SPEC.dump_python(self.spec, mode="json")),
            "weights": list(self.weights),
            "subs": list(self.subs),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(_SPEC.validate_python(state["spec"]), state["weights"], state.get("subs", ()))


@dataclass(frozen=True)
class SavedPolicies:
    """The teams of a run's game, and the saved policy of each team that learned."""

    teams: tuple[TeamSpec, ...]
    policies: Mapping[str, SavedPolicy]
    source: str = "the run"
    frozen: Mapping[str, SavedPolicy] = field(default_factory=dict)  # other runs', by team

    @classmethod
    def load(cls, run: PathLike) -> Self:
        return cls.from_state(RunFolder.open(run).read_result(), str(run))

    @classmethod
    def from_state(cls, state: State, source: str = "the run") -> Self:
        if "teams" not in state:
            raise MarlError(
                f"{source} is an auction, with no game to play and no policy; "
                "try `marl evaluate` or marl.auctions.load_mechanism"
            )
        policies, frozen = (
            {name: SavedPolicy.from_state(saved) for name, saved in state.get(key, {}).items()}
            for key in ("policies", "frozen")
        )
        return cls(tuple(map(read_team, state["teams"])), policies, source, frozen)

    def to_state(self) -> State:
        return {
            "teams": list(map(write_team, self.teams)),
            "policies": {name: policy.to_state() for name, policy in self.policies.items()},
            "frozen": {name: policy.to_state() for name, policy in self.frozen.items()},
        }

    @property
    def quirks(self) -> tuple[Quirk, ...]:
        """The behaviours of earlier run formats that the run keeps. All its policies share them."""
        return next(iter(self.policies.values())).spec.network.quirks

    @property
    def dense_width(self) -> int:
        """The widest dense observation input among the policies. A sparse input counts as 0."""
        trained = (team for team in self.teams if team.name in self.policies)
        return max(self.policies[team.name].spec.dense_width(team.observation) for team in trained)

    def plays(self, team: TeamSpec) -> bool:
        """Whether the run has a policy for `team`, or for its twin (a battle's mirrored team)."""
        return any(saved.role == team.role for saved in self.teams if saved.name in self.policies)

    def owner(self, team: TeamSpec) -> TeamSpec:
        """The saved team whose policy plays `team`: the one of the same name, or else its twin.

        A twin is the mirrored team on the other side of a battle.
        """
        if not self.plays(team):
            raise MarlError(
                f"{self.source} has no policy for {team.name}, only for {', '.join(self.policies)}"
            )
        candidates = [
            saved for saved in self.teams if saved.role == team.role and saved.name in self.policies
        ]
        return min(candidates, key=lambda saved: saved.name != team.name)

    def of_like_team(self, team: TeamSpec) -> SavedPolicy:
        """The saved policy for `team`, whatever the team's size.

        Raises if the policy was trained on other observations or actions than `team` has.
        """
        owner = self.owner(team)
        if (
            len({(spec.observation.meaning(), spec.actions, spec.space) for spec in (owner, team)})
            > 1
        ):
            raise MarlError(
                f"{self.source} was trained on other observations or actions than {team.name} has"
            )
        return self.policies[owner.name]

    def for_team(self, team: TeamSpec) -> SavedPolicy:
        """The saved policy for `team`. Raises unless it fits its observations, actions and size."""
        policy = self.of_like_team(team)
        if (size := policy.spec.team_size) and len(team.agents) > size:
            raise MarlError(
                f"{self.source} tells its {size} agents apart, so it cannot play "
                f"{len(team.agents)} of {team.name}"
            )
        return policy


def frozen_teams(teams: Mapping[str, TeamConfig]) -> list[TeamSpec]:
    """The saved specs of those `teams` whose `play` setting names another run's frozen policy."""
    return [
        team
        for name, settings in teams.items()
        if not settings.learns and not is_script(settings.play)
        for team in SavedPolicies.load(settings.play).teams
        if team.name == name
    ]
