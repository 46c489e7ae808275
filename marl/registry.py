"""Finds the code for the network, loss, mean-field estimator and algorithm that a config names.

It also does the reverse, and names the objects that a user passes, so that a config can record
them.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, Self

from marl.agents.policy_spec import sub_networks_of
from marl.algorithms import Algorithm
from marl.algorithms.solver import Solving
from marl.config.built_ins import ALGORITHMS, ALL_ALGORITHMS, ESTIMATORS, is_user_code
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
_BUILT_INS = {"loss": ALGORITHMS, "mean_field": ESTIMATORS, "algorithm": ALL_ALGORITHMS}


class Parts:
    """A lookup from names to a run's network, loss, mean-field estimator and algorithm.

    Each of these components may be built in or the user's own. The constructor takes three
    arguments. `given` holds the objects that the user passed, under keys such as ("loss",
    "my_module:my_loss"). `may_import` allows other user code to be imported by name. `trust` turns
    off the safety check on the code that a saved run asks to import.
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
        """Create the object through which a new run finds its built-in and custom components.

        `parts` holds the user's choices under the keys "network", "loss", "mean_field" and
        "algorithm". Each is an object, a name, or None to use the one in the config. If the run
        uses saved runs as opponents, `trust` turns off the safety check on the code that they
        import.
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
        """Create the object through which a saved run finds its built-in and custom components.

        `config` is the run's saved config. `parts` lets the caller supply the run's custom code
        directly, as objects or as "module:name", under the keys "network", "loss", "mean_field" and
        "algorithm". A built-in component cannot be replaced.

        Custom code that is not supplied is imported by its saved name, if `may_import` is true.
        `trust` turns off the safety check on such imports.
        """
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
        """The algorithm classes that the user passed as objects, by their names in the config."""
        return {name: code for (kind, name), code in self._given.items() if kind == "algorithm"}

    def unsendable(self, config: Config, kinds: tuple[str, ...] = tuple(KEYS)) -> list[str]:
        """Describe each custom component in `config` that another process could not import by name.

        A lambda would be one. `kinds` says which to check, out of "network", "loss", "mean_field"
        and "algorithm". Each description reads like "the loss my_module:my_loss".
        """
        return [
            f"the {kind} {name}"
            for kind, name in user_parts(config, kinds).items()
            if not is_importable(name)
            or self._given.get((kind, name), loaded(name)) is not loaded(name)
        ]

    def users_code(self, config: Config) -> dict[str, Any]:
        """The run's custom components, such as its own network or loss, as a dict.

        The keys are config keys, such as "network.factory". Each value is the object itself if the
        user passed one, and its name in `config`, "module:name", if not.
        """
        named = user_parts(config).items()
        return {KEYS[kind]: self._given.get((kind, name), name) for kind, name in named}

    def algorithm(self, name: str, options: Mapping[str, Any]) -> Algorithm:
        """An instance of the algorithm called `name`, with `options`."""
        found = self._find("algorithm", name)
        if not (isinstance(found, type) and issubclass(found, Algorithm)):
            raise MarlError(f"the algorithm {name} must be a subclass of marl.Algorithm")
        return _with_options(found, options, "algorithm")

    def solving(self, config: Config) -> Solving | None:
        """`config`'s algorithm if it computes with a game's model, or None if it takes samples."""
        found = None if config.is_auction else self.algorithm(config.algorithm, config.options)
        return found if isinstance(found, Solving) else None

    def require_space(self, name: str, space: ActionSpace, team: str) -> None:
        """Raise an UnsuitedError if the algorithm `name` does not support the action space `space`.

        The message names `team`, whose space it is, and suggests a built-in algorithm that supports
        it.
        """
        if space.kind not in (requested := self._find("algorithm", name)).spaces:
            known = {n: self._find("algorithm", n) for n in ALGORITHMS}
            able = min(
                (n for n in known if space.kind in known[n].spaces),
                key=lambda n: known[n].experience.is_joint != requested.experience.is_joint,
            )
            kind = "continuous (Box)" if space.kind == "Box" else space.kind
            raise UnsuitedError(
                f"{team}'s actions are {kind}, which {name} cannot take; algorithm={able} can",
                {"algorithm": able},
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
        """The loss function to train with, for the framework `backend`.

        It is the one that `settings.objective` names, if that is set. Otherwise it is the loss of
        the algorithm called `algorithm`, with its `options`.
        """
        if is_user_code(name := settings.objective):
            return self._find("loss", str(name))
        source = self.algorithm(name, {}) if name else self.algorithm(algorithm, options)
        with blaming(f"the algorithm {algorithm}"):
            return source.loss(backend, settings)

    def network_code(
        self, spec: NetworkSpec, mean_action: MeanActionConfig | None, backend: str
    ) -> NetworkCode:
        """Find the custom code that is needed to build the network that `spec` describes.

        The result holds up to three callables for the framework `backend`, with None for any that
        do not apply. One is the user's function that builds the network. The other two are the
        layer and the loss of a mean-field estimator that has trainable weights. `mean_action` holds
        that estimator's settings.
        """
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
        """Find the code that is needed to build a policy's network and any auxiliary networks.

        Auxiliary networks are used only in training, like QMIX's mixer, and are defined by the
        algorithm named `algorithm`, with its `options`. `spec` describes all the networks, and
        `backend` is the framework to build them in. `mean_action` holds the mean-field estimator's
        settings, or is None if there is no estimator.
        """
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
    """The user's own components that `config` names, such as {"loss": "my_module:my_loss"}.

    `kinds` says which to look for, out of "network", "loss", "mean_field" and "algorithm". Built-in
    components are left out.
    """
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
