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
    """One trained policy as plain data: its weights, and its architecture and settings (`spec`)."""

    spec: PolicySpec
    weights: Sequence[Weights]  # for each network
    subs: Sequence[Weights] = ()  # of each learner's sub-networks, which only `init` reads

    @classmethod
    def of(cls, policy: NetworkPolicy) -> Self:
        return cls(policy.spec, [network.get_weights() for network in policy.networks])

    def build(self, backend: Backend, parts: Parts) -> NetworkPolicy:
        """Rebuild the policy on `backend` with its saved weights, ready to choose actions.

        `parts` looks up the code of its algorithm, network and mean-field estimator by their saved
        names.
        """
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
    """A run's trained policies, one per learning team, with a description of each of its teams."""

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
        """The names of any bugs in older versions of marl that these policies were trained with.

        The old behaviour is reproduced for such policies, so that they still act as trained. For
        example, "raw_actions" means that a continuous mean action is left unscaled. All of a run's
        policies have the same list, which for a new run is normally empty.
        """
        return next(iter(self.policies.values())).spec.network.quirks

    @property
    def dense_width(self) -> int:
        """The largest number of observation features that any of the policies takes as input.

        It is used to judge whether a GPU would be faster. An observation in sparse form counts as
        0.
        """
        trained = (team for team in self.teams if team.name in self.policies)
        return max(self.policies[team.name].spec.dense_width(team.observation) for team in trained)

    def plays(self, team: TeamSpec) -> bool:
        """Whether one of the saved policies can control `team`.

        A policy can control the team that it was trained for. In a game whose two sides are
        interchangeable, such as two identical armies, it can also control the other side.
        """
        return any(saved.role == team.role for saved in self.teams if saved.name in self.policies)

    def owner(self, team: TeamSpec) -> TeamSpec:
        """Find which of the saved run's teams has the policy that should control `team`.

        The trained team of the same name is preferred. If the game's two sides are interchangeable,
        such as two identical armies, the other side is the second choice. Raises if neither has a
        policy.
        """
        if not self.plays(team):
            raise MarlError(
                f"{self.source} has no policy for {team.name}, only for {', '.join(self.policies)}"
            )
        candidates = [
            saved for saved in self.teams if saved.role == team.role and saved.name in self.policies
        ]
        return min(candidates, key=lambda saved: saved.name != team.name)

    def of_role(self, team: TeamSpec) -> SavedPolicy | None:
        """The saved policy that should control `team`, or None. It is not checked to fit."""
        return self.policies[self.owner(team).name] if self.plays(team) else None

    def of_like_team(self, team: TeamSpec) -> SavedPolicy:
        """The saved policy that should control `team`, even if it was trained with fewer agents.

        Raises if there is no policy for the team, or if the team's observations or actions differ
        from those that the policy was trained on.
        """
        owner = self.owner(team)
        policy = self.policies[owner.name]
        ours, theirs = ((t.actions, t.space, t.listed) for t in (owner, team))
        fits = ours == theirs and policy.spec.network.table in ((), team.table)
        if not (fits and policy.spec.reads_alike(owner.observation, team.observation)):
            raise MarlError(
                f"{self.source} was trained on other observations or actions than {team.name} has"
            )
        return policy

    def for_team(self, team: TeamSpec) -> SavedPolicy:
        """The saved policy that should control `team`, after checking that it fits.

        Raises if there is none, if it was trained on other observations or actions, or if it tells
        agents apart (by an ID or a network each) and `team` has more agents than it was trained
        with.
        """
        policy = self.of_like_team(team)
        if (size := policy.spec.team_size) and len(team.agents) > size:
            raise MarlError(
                f"{self.source} tells its {size} agents apart, so it cannot play "
                f"{len(team.agents)} of {team.name}"
            )
        return policy


def frozen_teams(teams: Mapping[str, TeamConfig]) -> list[TeamSpec]:
    """Describe each team in `teams` that is controlled by another run's fixed policy.

    `teams` is the config's section of that name. Each description (agents, observations and
    actions) is the one saved in the run that the team's `play` setting names.
    """
    return [
        team
        for name, settings in teams.items()
        if not settings.learns and not is_script(settings.play)
        for team in SavedPolicies.load(settings.play).teams
        if team.name == name
    ]
