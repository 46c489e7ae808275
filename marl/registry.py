"""Resolves the names of a config's network, loss, estimator and algorithm to code, and back."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, Self

from marl.agents.policy_spec import sub_networks_of
from marl.algorithms import Algorithm
from marl.config.built_ins import ALGORITHMS, ESTIMATORS, is_user_code
from marl.config.loading import read_options
from marl.config.schema import Config, LearnerConfig, MeanActionConfig
from marl.core.actions import ActionSpace
from marl.core.capture import is_capturable
from marl.core.interfaces import Loss
from marl.core.models import ModelCode, ModelSpec
from marl.core.specs import NetworkCode, NetworkSpec, Shapes
from marl.errors import MarlError, UnsuitedError, blaming
from marl.mean_fields import Crowd, MeanField
from marl.system.imports import import_named, is_importable, loaded, name_of
from marl.system.secrets import revealed
from marl.system.trust import import_part, subclass_of

Part = Any  # an object, its name as "module:name", or None for whatever the config names
KEYS = {
    "network": "network.factory",
    "loss": "learner.objective",
    "mean_field": "mean_action.estimator",
    "algorithm": "algorithm",
}
_OPTIONS = {"mean_field": "mean_action.options", "algorithm": "options"}
_BUILT_INS = {"loss": ALGORITHMS, "mean_field": ESTIMATORS, "algorithm": ALGORITHMS}


class Parts:
    """Finds a run's parts (network, loss, estimator and algorithm), built in or the user's.

    `given` holds the objects that the caller passed, by their kind and their name. `may_import`
    says whether the user's other parts may be imported by name, and `trust` whether the caller
    trusts the names in run folders.
    """

    def __init__(
        self,
        given: Mapping[tuple[str, str], Any] | None = None,
        may_import: bool = True,
        trust: bool = False,
    ) -> None:
        self._given, self._may_import, self.trust = dict(given or {}), may_import, trust
        self.settings: Mapping[str, Any] = {}  # the config keys that name the caller's parts

    @classmethod
    def for_new(cls, parts: Mapping[str, Part], trust: bool = False) -> Self:
        """The Parts of a new run, given the caller's objects or names by kind in `parts`.

        `config.layers.with_parts` then writes their names into the run's config.
        """
        given: dict[tuple[str, str], Any] = {}
        settings: dict[str, Any] = {}
        for kind, part in parts.items():
            if part is not None:
                settings[KEYS[kind]] = part if isinstance(part, str) else _name_of(kind, part)
            if isinstance(part, Algorithm | MeanField):
                settings[_OPTIONS[kind]] = part.model_dump(mode="json", exclude_unset=True)
            if part is not None and not isinstance(part, str):
                given[kind, settings[KEYS[kind]]] = _code_of(part)
        found = cls(given, trust=trust)
        found.settings = settings
        return found

    @classmethod
    def for_saved(
        cls, config: Config, parts: Mapping[str, Part], may_import: bool = True, trust: bool = False
    ) -> Self:
        """The Parts of a saved run, where the given `parts` replace those that `config` names."""
        given = {}
        for kind, part in parts.items():
            if part is None:
                continue
            name = _setting(config, KEYS[kind])
            if not is_user_code(name):
                if name is None or name != (
                    part if isinstance(part, str) else _name_of(kind, part)
                ):
                    raise MarlError(
                        f"the run was trained with the built-in {kind}, so pass no other"
                    )
                continue
            if isinstance(part, Algorithm | MeanField):
                saved = revealed(_setting(config, _OPTIONS[kind]), _OPTIONS[kind])
                if saved | part.model_dump(mode="json", exclude_unset=True) != saved:
                    raise MarlError(
                        f"the run's {kind} has the options {saved}, not those of {part!r}"
                    )
            given[kind, name] = (
                import_named(part, kind) if isinstance(part, str) else _code_of(part)
            )
        return cls(given, may_import, trust)

    @property
    def algorithm_classes(self) -> Mapping[str, Any]:
        """The algorithms that the caller passed as objects, by name."""
        return {name: code for (kind, name), code in self._given.items() if kind == "algorithm"}

    def unsendable(self, config: Config, kinds: tuple[str, ...] = tuple(KEYS)) -> list[str]:
        """Descriptions of the user's parts in `config` that another process could not import."""
        return [
            f"the {kind} {name}"
            for kind, name in user_parts(config, kinds).items()
            if not is_importable(name)
            or self._given.get((kind, name), loaded(name)) is not loaded(name)
        ]

    def users_code(self, config: Config) -> dict[str, Any]:
        """The user's parts by config key: the object if one was passed, and otherwise its name."""
        named = user_parts(config).items()
        return {KEYS[kind]: self._given.get((kind, name), name) for kind, name in named}

    def algorithm(self, name: str, options: Mapping[str, Any]) -> Algorithm:
        """An instance of the algorithm called `name`, with `options`."""
        found = self._find("algorithm", name)
        if not (isinstance(found, type) and issubclass(found, Algorithm)):
            raise MarlError(f"the algorithm {name} must be a subclass of marl.Algorithm")
        return _with_options(found, options, "algorithm")

    def require_space(self, name: str, space: ActionSpace, team: str) -> None:
        """Raise an UnsuitedError if the algorithm `name` cannot act in `team`'s action `space`.

        The error suggests a built-in algorithm that can.
        """
        if space.kind not in (requested := self._find("algorithm", name)).spaces:
            known = {n: self._find("algorithm", n) for n in ALGORITHMS}
            able = min(
                (n for n in known if space.kind in known[n].spaces),
                key=lambda n: known[n].experience.is_joint != requested.experience.is_joint,
            )
            kind = "continuous (Box)" if space.kind == "Box" else space.kind
            raise UnsuitedError(
                f"{team}'s actions are {kind}, which {name} cannot take; algorithm={able} can", able
            )

    def mean_field(self, settings: MeanActionConfig) -> MeanField:
        """An instance of the mean-field estimator that `settings` names, with its options."""
        found = self._find("mean_field", settings.estimator)
        if not (isinstance(found, type) and issubclass(found, MeanField)):
            found = _as_mean_field(found)
        return _with_options(found, settings.options, "mean_field")

    def loss(
        self, algorithm: str, options: Mapping[str, Any], settings: LearnerConfig, backend: str
    ) -> Loss:
        """The loss function on `backend`: `settings.objective` if set, or else `algorithm`'s."""
        if is_user_code(name := settings.objective):
            return self._find("loss", str(name))
        source = self.algorithm(name, {}) if name else self.algorithm(algorithm, options)
        with blaming(f"the algorithm {algorithm}"):
            return source.loss(backend, settings)

    def network_code(
        self, spec: NetworkSpec, mean_action: MeanActionConfig | None, backend: str
    ) -> NetworkCode:
        """The code that `spec` refers to: a user's network, and a learned estimator's functions."""
        if spec.factory and spec.backend != backend:
            raise MarlError(
                f"the network {spec.factory} is a {spec.backend} module, "
                f"so it cannot run on {backend}"
            )
        factory = self._find("network", spec.factory) if spec.factory else None
        if factory and spec.options:
            factory = partial(factory, **revealed(spec.options, "network.options"))
        if not (spec.estimator_weights and mean_action):
            return NetworkCode(factory)
        estimator = self.mean_field(mean_action)
        with blaming(f"the estimator {mean_action.estimator}"):
            return NetworkCode(factory, estimator.layer(backend), estimator.loss(backend))

    def model_code(
        self,
        spec: ModelSpec,
        algorithm: str,
        options: Mapping[str, Any],
        mean_action: MeanActionConfig | None,
        backend: str,
    ) -> ModelCode:
        """The code of a policy's network, and of the sub-networks of its algorithm."""
        subs = {}
        if spec.subs:
            for name, sub in sub_networks_of(self.algorithm(algorithm, options), spec).items():
                with blaming(f"the sub-network '{name}'"):
                    subs[name] = NetworkCode(
                        factory=sub.module and partial(_make_module, sub.module, backend),
                        function=sub.function and sub.function(backend),
                    )
        return ModelCode(self.network_code(spec.policy, mean_action, backend), subs)

    def _find(self, kind: str, name: str) -> Any:
        if (kind, name) in self._given:
            found = self._given[kind, name]
        elif not is_user_code(name):
            found = import_named(_BUILT_INS[kind][name], KEYS[kind])
        elif (
            not self._may_import
            or "<" in name
            or (name.startswith("__main__:") and not loaded(name))
        ):
            raise MarlError(
                f"the run has its own {kind}, {name}, which is not imported here: pass it as "
                f"{kind}=..., or name it on the command line as {KEYS[kind]}=module:name"
            )
        else:
            found = import_part(name, KEYS[kind], _IS_PLAINLY[kind])
        is_module = not isinstance(found, type) and (
            hasattr(found, "forward") or hasattr(found, "layers")
        )
        if not callable(found) or (kind == "network" and is_module):
            raise MarlError(
                f"the {kind} {name} must be a function or a class, "
                f"not a ready {type(found).__name__}"
            )
        return found


def user_parts(config: Config, kinds: tuple[str, ...] = tuple(KEYS)) -> dict[str, str]:
    """The names of the config's parts that are the user's code, by kind."""
    names = {kind: _setting(config, KEYS[kind]) for kind in kinds}
    return {kind: name for kind, name in names.items() if is_user_code(name)}


def _with_options(part: Any, options: Mapping[str, Any], kind: str) -> Any:
    return read_options(part, revealed(options, _OPTIONS[kind]), _OPTIONS[kind])


def _is_module_class(found: Any) -> bool:
    """Whether `found` subclasses torch's `Module` or Keras's `Layer`. Imports neither."""
    bases = found.__mro__ if isinstance(found, type) else ()
    names = {(base.__module__.partition(".")[0], base.__name__) for base in bases}
    return bool(names & {("torch", "Module"), ("keras", "Layer")})


_IS_PLAINLY: dict[str, Callable[[Any], bool]] = {
    "network": _is_module_class,
    "loss": lambda found: callable(found) and is_capturable(found),
    "mean_field": subclass_of(MeanField),
    "algorithm": subclass_of(Algorithm),
}


def _make_module(make: Callable[[str], Any], backend: str, inputs: Shapes, actions: int) -> Any:
    return make(backend)


def _setting(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)


def _code_of(part: Any) -> Any:
    return type(part) if isinstance(part, Algorithm | MeanField) else part


def _name_of(kind: str, part: Any) -> str:
    code = _code_of(part)
    for word, path in _BUILT_INS.get(kind, {}).items():
        if loaded(path) is code:
            return word
    return name_of(code)


def _as_mean_field(function: Callable[[Crowd], Any]) -> type[MeanField]:
    class Function(MeanField):
        def estimate(self, crowd: Crowd) -> Any:
            return function(crowd)

    return Function
