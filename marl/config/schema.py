"""Every setting and its default. docs/configuration.md says what each one does."""

import os
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, JsonValue, PrivateAttr, field_validator, model_validator

from marl.config.auction import AuctionConfig
from marl.config.built_ins import (
    ALGORITHMS,
    ALL_ALGORITHMS,
    AUCTION,
    DEFAULT_ALGORITHM,
    ESTIMATORS,
    TRACKERS,
)
from marl.config.section import (
    AS_LIST,
    Count,
    Layers,
    Number,
    Options,
    Positive,
    Schedule,
    Section,
    Share,
    Whole,
    code_name,
)
from marl.core.backends import canonical_name

# The multiply-adds in a batch's dense layers from which a GPU beats the CPU. On an H100, `battle`
# broke even at batches of 8,192.
GPU_WORK = 2e8
MAX_ENTITIES = 64
KeyPath = tuple[str, ...]
Leaves = dict[KeyPath, Any]  # one layer of settings, with a path for each value


class EnvConfig(Section):
    """The `env` section of a config: which environment to make, and how many parallel copies."""

    model_config = ConfigDict(allow_inf_nan=True)

    id: str | None = None
    kwargs: dict[str, JsonValue] = Field(default={})
    games: Annotated[Count, Field(le=100_000_000)] = 4
    workers: Annotated[Whole, Field(le=1024)] | Literal["auto"] = "auto"
    time_limit: Count | None = None
    channels_first: bool | None = None
    pad: bool = False
    max_entities: Annotated[Count, Field(le=1_000_000)] = MAX_ENTITIES

    @field_validator("kwargs", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        """Turn tuples and numpy values in `env.kwargs` (`value`) into lists and Python values.

        They would come back from the saved config.yaml in that form, and the environment must get
        the same arguments in a new run as in a resumed one.
        """
        if isinstance(value, dict):
            return {key: cls._plain(child) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [cls._plain(child) for child in value]
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


class TeamConfig(Section):
    """One entry of a config's `teams` section: which agents form the team, and what controls them.

    `play` is "learn", a scripted policy such as "random", or the folder of another trained run.
    """

    agents: tuple[str, ...] | None = None
    play: str = "learn"

    @field_validator("agents", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return [str(agent) for agent in value] if isinstance(value, list | tuple) else value

    @property
    def learns(self) -> bool:
        return self.play.lower() == "learn"


class SelfPlayConfig(Section):
    """The `self_play` section of a config: whether one policy plays both sides, and against whom.

    Some of the parallel games may be played against a pool of the policy's past copies, and some
    against `rivals`, which are other trained runs or scripted policies.
    """

    enabled: bool = True
    pool_size: Annotated[Whole, Field(le=1000)] = 0
    pool_games: Count = 1
    rivals: Annotated[tuple[str, ...], Field(max_length=1000), AS_LIST] = ()
    rival_games: Count = 1

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.pool_size > 0, "pool_size is 1 or more", "pool_games")
        self.refuse_unread(bool(self.rivals), "rivals names an opponent", "rival_games")
        return self


class NetworkConfig(Section):
    """The `network` section of a config: the built-in network's architecture, or a user's network.

    `factory` names, as "module:name", the function or class that builds a user's network.
    """

    factory: Annotated[str, code_name()] | None = None
    options: Options = Field(default={})
    encoder: Literal["mlp", "conv", "gru", "entities", "entities_gru", "table"] = "mlp"
    conv_channels: Annotated[Layers, Field(min_length=1)] = (32, 32)
    entity_units: Annotated[Count, Field(le=8192)] = 16
    entity_heads: Annotated[Count, Field(le=256)] = 8
    view_layers: Annotated[Layers, Field(min_length=1)] = (128,)
    feature_layers: Layers = (32,)
    mean_layers: Layers = (32,)
    head_layers: Layers = (128, 64)
    gru_units: Annotated[Count, Field(le=8192)] = 64
    sequence_length: Annotated[Count, Field(le=256)] = 8
    sharing: Literal["team", "none"] = "team"
    agent_id: bool = False

    @property
    def is_recurrent(self) -> bool:
        """Whether the network has a GRU."""
        return self.encoder in ("gru", "entities_gru")

    @property
    def reads_sets(self) -> bool:
        """Whether the network reads an observation's two-dimensional arrays as sets of entities."""
        return self.encoder in ("entities", "entities_gru")

    @property
    def is_table(self) -> bool:
        """Whether the policy is a lookup table, with a row for each time and place."""
        return self.encoder == "table"

    @field_validator("sharing", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return ("team" if value else "none") if isinstance(value, bool | None) else value

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.encoder == "conv", "encoder is conv", "conv_channels")
        self.refuse_unread(self.reads_sets, "encoder is entities", "entity_units", "entity_heads")
        self.refuse_unread(
            self.is_recurrent, "encoder is gru or entities_gru", "gru_units", "sequence_length"
        )
        self.refuse_unread(self.sharing == "team", "sharing is team", "agent_id")
        self.refuse_unread(not self.is_table, "encoder is not table", "factory", "agent_id")
        return self


class FramesConfig(Section):
    """The `frames` section of a config: how many recent observations a policy sees, and how.

    `view` says how the last `count` observations are combined: stacked, averaged, or as the newest
    minus the one before.
    """

    count: Annotated[Count, Field(le=256)] = 1
    view: Literal["stack", "mean", "difference"] = "stack"

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.count > 1, "count is 2 or more", "view")
        return self


class MeanActionConfig(Section):
    """The `mean_action` section of a config: how the mean action of an agent's neighbours is found.

    It chooses the estimator, by default a plain average, and which agents count as neighbours.
    """

    estimator: Annotated[str, code_name(*ESTIMATORS)] = "mean"
    options: Options = Field(default={})
    neighbourhood: Literal["team", "radius", "graph"] = "team"
    radius: Positive = 6.0
    all_teams: bool = False
    rounds: Annotated[Whole, Field(le=100)] = 0

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.neighbourhood == "radius", "neighbourhood is radius", "radius")
        return self


class Temperature(Schedule):
    """The schedule of a Boltzmann temperature, in units of reward unless it is `relative`.

    A relative temperature is a multiple of the running scale of one step's rewards.
    """

    relative: bool = False

    def in_rewards(self, steps: int, total: int, reward_unit: float) -> float:
        """The temperature after `steps` of `total` steps, for rewards of scale `reward_unit`."""
        return self.at(steps, total) * (reward_unit if self.relative else 1)


class ExplorationConfig(Section):
    """The `exploration` section of a config: how agents choose actions during training."""

    strategy: Literal["boltzmann", "epsilon_greedy"] = "boltzmann"
    temperature: Temperature = Temperature(start=0.02, end=0.02, relative=True)
    epsilon: Schedule = Schedule(start=1.0, end=0.02, fraction=0.2)
    herding: Schedule = Schedule.constant(0.0)

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if min(self.temperature.start, self.temperature.end) < 1e-9:
            raise ValueError("temperature must be at least 1e-9; epsilon_greedy acts without one")
        if max(self.epsilon.start, self.epsilon.end) > 1:
            raise ValueError("epsilon must be at most 1")
        return self


class PlayConfig(Section):
    """The `play` section of a config: how a trained policy chooses actions outside training."""

    temperature: Number = 0.0
    epsilon: Share = 0.0


class EvaluationConfig(Section):
    """The `evaluation` section of a config: periodic evaluation during training."""

    steps: Count | None = None
    against: str = "random"
    games: Count = 10
    reply_steps: Count | None = None

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(
            self.steps is not None, "steps is set", "against", "games", "reply_steps"
        )
        return self


class ReplayConfig(Section):
    """The `replay` section of a config: the replay buffer's capacity and prioritisation."""

    capacity: Count = 100_000
    prioritized: bool = False
    alpha: Share = 0.6
    beta: Share = 0.4
    epsilon: Positive = 1e-3
    max_error: Positive | None = None

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        keys = ("alpha", "beta", "epsilon", "max_error")
        self.refuse_unread(self.prioritized, "prioritized is true", *keys)
        return self


class LearnerConfig(Section):
    """The `learner` section of a config: the hyperparameters of the gradient updates.

    They include the discount, learning rate, batch size, loss and target-network updates.
    """

    objective: Annotated[str, code_name(*ALGORITHMS)] | None = None
    gamma: Share = 0.9
    learning_rate: Schedule = Schedule(start=1e-3, end=1e-4)
    target: Literal["boltzmann", "greedy"] = "boltzmann"
    n_step: Annotated[Count, Field(le=1000)] = 1
    loss: Literal["squared", "huber"] = "squared"
    huber_delta: Positive = 1.0
    reward_scale: Positive = 1.0
    reward_sharing: Share = 0.0
    rank_rewards: bool = False
    batch_size: Annotated[Count, Field(le=65_536)] = 128
    steps_per_update: Count | None = 32
    warmup_steps: Whole = 1000
    refresh_period: Count = 4
    sync_period: Count = 100
    sync_tau: Annotated[Share, Field(gt=0)] = 1.0
    max_grad_norm: Positive | None = 10.0
    adam_epsilon: Positive = 1e-8
    weight_decay: Number = 0.0

    @property
    def huber(self) -> float | None:
        """The Huber loss's threshold, `huber_delta`, or None if the squared loss is used."""
        return self.huber_delta if self.loss == "huber" else None

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.loss == "huber", "loss is huber", "huber_delta")
        self.refuse_unread(not self.rank_rewards, "rank_rewards is false", "reward_scale")
        return self


@dataclass(frozen=True)
class Origin:
    """The file contents and the overrides that a Config was made from.

    They are kept so that the config can be rebuilt on another algorithm's defaults. All `Origin`
    objects compare equal, so that two configs with the same settings are equal however they were
    made.
    """

    file: Leaves = field(default_factory=dict, compare=False)
    is_preset: bool = field(default=False, compare=False)
    special: Any = field(default=None, compare=False)  # the file's `for_algorithm`
    changes: tuple[Leaves, ...] = field(default=(), compare=False)
    named: Leaves = field(default_factory=dict, compare=False)  # by a constructor or a saved run
    result: Leaves | None = field(default=None, compare=False)  # the resulting settings
    sets_play: bool = field(default=False, compare=False)  # whether `play.temperature` was given


class Config(Section):
    """All of a run's settings, checked and immutable. `marl.load_config` makes one."""

    backend: Literal["torch", "tensorflow"] | None = None
    algorithm: Annotated[str, code_name(*ALL_ALGORITHMS, AUCTION)] = DEFAULT_ALGORITHM
    seed: Whole = 1
    steps: Count = 200_000
    device: Literal["auto", "cpu", "gpu"] = "auto"
    capture: bool = False
    threads: Annotated[Count, Field(le=256)] = 1
    replicas: Annotated[Count, Field(le=64)] = 1
    worker_timeout: Positive = 60.0
    log_steps: Count = 10_000
    checkpoint_seconds: Number = 60.0
    keep_checkpoints: Count = 2
    init: str | None = None
    trackers: Annotated[tuple[Annotated[str, code_name(*TRACKERS)], ...], AS_LIST] = ()
    overlap: bool = True
    on_device: bool | Literal["auto"] = "auto"
    options: Options = Field(default={})
    inertia: Annotated[Share, Field(lt=1)] = 0.0
    env: EnvConfig = EnvConfig()
    teams: dict[str, TeamConfig] = Field(default={})
    self_play: SelfPlayConfig = SelfPlayConfig()
    network: NetworkConfig = NetworkConfig()
    frames: FramesConfig = FramesConfig()
    mean_action: MeanActionConfig = MeanActionConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    play: PlayConfig = PlayConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    auction: AuctionConfig = AuctionConfig()
    _origin: Origin = PrivateAttr(default=Origin())

    @property
    def task(self) -> Literal["game", "auction"]:
        """The kind of run: "game" if agents learn in an environment, "auction" if a seller does."""
        return "auction" if self.is_auction else "game"

    @property
    def is_auction(self) -> bool:
        """Whether the run learns a seller's prices in an auction, as the algorithm "fpi" does."""
        return self.algorithm == AUCTION

    def team(self, name: str) -> TeamConfig:
        """The settings of the team `name`. A team not listed in `teams` learns, by default."""
        return self.teams.get(name, TeamConfig())

    def reads(self, key: str) -> bool:
        """Whether this kind of run, a game or an auction, uses the top-level config key `key`.

        For example, a game does not use "auction", and an auction does not use "env".
        """
        return key not in self.foreign_keys()[0]

    @property
    def fastest_device(self) -> str:
        """The device to run on: the `device` setting, except that "auto" may become "cpu".

        That happens when the network is so small that a GPU would be no faster.
        """
        return self.device_for(0)

    def device_for(self, inputs: int) -> str:
        """The device to use for a network that has `inputs` input features.

        This is the `device` setting, except that "auto" becomes "cpu" when the network is so small
        that a GPU would be no faster. That is judged from the batch size and the layer widths.
        """
        network = self.network
        widths = (inputs, *network.view_layers, *network.head_layers)
        work = self.learner.batch_size * sum(a * b for a, b in pairwise(widths))
        is_heavy = network.factory or network.encoder == "conv" or work >= GPU_WORK
        return (
            "cpu" if self.device == "auto" and not is_heavy and self.replicas == 1 else self.device
        )

    def foreign_keys(self) -> tuple[list[str], list[str]]:
        """The config keys that this kind of run ignores: auction keys in a game, and the reverse.

        Returns two lists: the ignored top-level keys, and the ignored keys of the `learner`
        section.
        """
        if not self.is_auction:
            return ["auction"], []
        keys = list(Config.model_fields)
        shared = ("learning_rate", "batch_size", "max_grad_norm", "adam_epsilon", "weight_decay")
        game_only = [key for key in LearnerConfig.model_fields if key not in shared]
        return keys[keys.index("overlap") : keys.index("learner")], game_only

    @field_validator("init", mode="before")
    @classmethod
    def _path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @model_validator(mode="before")
    @classmethod
    def _backend_alias(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("backend"), str):
            return value | {"backend": canonical_name(value["backend"])}
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        condition = "the algorithm plays a game" if self.is_auction else f"algorithm is {AUCTION}"
        sections, learner_keys = self.foreign_keys()
        self.refuse_unread(False, condition, *sections)
        self.learner.refuse_unread(False, condition, *learner_keys)
        encoder = f"network.encoder={self.network.encoder}"
        if self.network.is_recurrent and self.frames.count > 1:
            raise ValueError(f"choose one memory: {encoder} or frames.count above 1")
        if self.network.is_table:
            condition = "network.encoder is not table, which reads only the place and time"
            self.refuse_unread(False, condition, "frames")
            self.mean_action.refuse_unread(False, condition, "estimator", "neighbourhood", "rounds")
        if self.network.reads_sets and self.frames.view != "stack":
            raise ValueError(
                f"{encoder} needs frames.view=stack: the rows of a set are in no order, so they "
                f"have no {self.frames.view} over time"
            )
        if self.learner.batch_size < self.replicas:
            raise ValueError("learner.batch_size must be at least the number of replicas")
        return self
