"""`NetworkSolver`: trains a network through a game's model, judges it, and keeps the best."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from marl.agents.agent_spec import AgentSpec
from marl.algorithms import Expectations, ModelExperience, ThroughModel
from marl.core.interfaces import Model as Networks
from marl.core.interfaces import State
from marl.core.specs import STATISTICS, Weights
from marl.envs.games.model import Model
from marl.equilibria.baselines import NoiseBaseline
from marl.equilibria.charges import marginal_charging
from marl.equilibria.exact import describe_flow, judge, mean_info, require_solvable, uniform_play
from marl.equilibria.histories import all_histories, count_nodes, sampled_histories
from marl.equilibria.limit import LimitStrategy, exact_nodes
from marl.equilibria.passes import Charging, back_up, or_else, push_forward
from marl.equilibria.solver import price_of_anarchy
from marl.evaluation.scores import Record
from marl.learners.inline import Inline
from marl.learners.messages import MODEL_SPEC, Add, GetState, GetWeights, Job, SetState, Train

JUDGED_HISTORIES = 256  # where there are too many to judge them all
LEAST_PERIOD, JUDGING_COST = 50, 0.25  # iterations between judgements, and their share of the work
AVERAGING = 0.03  # the share of the newest weights in the running mean, which is what is judged
STOPPING = 0.3  # of the tolerance, at which training ends early
ROUNDING = 1e-7  # of a return, as a float32 network's policy earns it


class _Trainee:
    """The network for one goal, its weights' running mean, and the best such mean so far."""

    def __init__(
        self, spec: AgentSpec, model: Model, networks: Networks, rng: np.random.Generator
    ) -> None:
        agent = spec.build([networks], rng)
        self.networks, self.experience = networks, cast(ModelExperience, agent.experiences[0])
        self.strategy = LimitStrategy(agent.policy, spec.team, model)
        self.baseline = NoiseBaseline(model)
        self.charging: Charging | None = None
        self.weights = self.mean = networks.get_weights()
        self.found: Record = {}
        self.is_done = False


class NetworkSolver:
    """Trains the policy in `spec` towards its algorithm's goal, by calls of `iterate`.

    `make_networks` makes a new network, and `learners` computes the gradient updates. For an
    optimum, a second network learns the equilibrium meanwhile, for the price of anarchy.
    """

    def __init__(
        self,
        model: Model,
        spec: AgentSpec,
        make_networks: Callable[[], Networks],
        learners: Inline,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._learners, self._rng = model, learners, rng
        self._settings = cast(ThroughModel, spec.algorithm)
        self._total = spec.experience.total_steps
        self._is_exact = count_nodes(model) <= exact_nodes(model)
        self._judged = (
            all_histories(model)
            if self._is_exact
            else sampled_histories(model, JUDGED_HISTORIES, np.random.default_rng(0))
        )
        require_solvable(model, self._judged)
        self._of_uniform = judge(model, uniform_play(model), self._judged)
        self._uniform = self._of_uniform.exploitability
        nodes = self._settings.histories * model.horizon
        self._period = LEAST_PERIOD * math.ceil(
            len(self._judged) / nodes / JUDGING_COST / LEAST_PERIOD
        )
        self._trainees: dict[str, _Trainee] = {}
        for goal in dict.fromkeys(("equilibrium", self._settings.goal)):
            with or_else("this policy cannot be solved for"):
                self._trainees[goal] = trainee = _Trainee(spec, model, make_networks(), rng)
            trainee.charging = marginal_charging(model) if goal == "optimum" else None
            described = MODEL_SPEC.dump_python(trainee.networks.model_spec, mode="json")
            learners.answer(Add(goal, described, trainee.networks.get_weights()))
            self._judge(trainee, trainee.mean)
        self.iterations = 0
        self._lost = 0  # of the run's steps, which were spent on a game that has since changed

    @property
    def is_finished(self) -> bool:
        return all(trainee.is_done for trainee in self._trainees.values())

    @property
    def _best(self) -> _Trainee:
        return self._trainees[self._settings.goal]

    @property
    def weights(self) -> Weights:
        """The weights of the best policy so far."""
        return self._best.weights

    def iterate(self) -> None:
        """Sample histories of the noise, and update each network that is still training."""
        tree = sampled_histories(self._model, self._settings.histories, self._rng)
        planned = self._total - self._lost
        steps, self.iterations = self.iterations * self._total // planned, self.iterations + 1
        for goal, trainee in self._trainees.items():
            if trainee.is_done:
                continue
            with trainee.strategy.recording() as frames:
                flow = push_forward(self._model, trainee.strategy, tree, not self._is_exact)
            q, values = np.empty(flow.policy.shape), np.empty(flow.shares.shape)
            offsets = trainee.baseline.offsets(tree)
            for stage in back_up(self._model, flow, trainee.charging, False, offsets):
                q[stage.node], values[stage.node] = stage.q, stage.values
            trainee.baseline.update(tree, values)
            # A step from the lookahead's policy would be a momentum above 1, which diverges.
            trainee.networks.set_weights(trained := self._learners.answer(GetWeights(goal)))
            expectations = Expectations(
                frame={name: np.concatenate([x[name] for x in frames]) for name in frames[0]},
                policy=np.concatenate([trainee.strategy.probabilities(x) for x in frames]),
                q=q.reshape(-1, self._model.actions),
                share=flow.shares.ravel(),
                probability=tree.probabilities.repeat(self._model.places),
            )
            trainee.experience.add_expectations(expectations)
            self._update(goal, trainee, trained, steps)
            if self.iterations % self._period == 0 or self.iterations == planned:
                self._judge(trainee, trainee.mean)
                self._judge_as_plan(trainee)

    def _update(self, goal: str, trainee: _Trainee, before: Weights, steps: int) -> None:
        """Train `goal`'s network on from the weights `before`, and give its crowd the lookahead."""
        after = before
        for batch, keys in trainee.experience.batches(steps):
            samples = {name: x for name, x in batch.items() if name != STATISTICS}
            job = Job(goal, samples, steps, batch.get(STATISTICS, {}))
            (errors,), weights, _ = self._learners.answer(Train([job]))
            trainee.experience.report(keys, errors)
            after = weights[goal]
        trainee.networks.set_weights(_moved(before, after, 1 + self._settings.lookahead))
        # The policy swings about its goal, and the mean of its weights lies nearer.
        share = max(AVERAGING, 10 / (self.iterations + 9))  # which soon forgets the first weights
        trainee.mean = _moved(trainee.mean, after, share)

    def _judge_as_plan(self, selfish: _Trainee) -> None:
        """Make `selfish`'s best policy the planner's too, if it earns clearly more."""
        planner = self._trainees.get("optimum", selfish)
        lead = selfish.found["return"] - planner.found["return"]
        if lead > STOPPING * self._settings.tolerance * self._uniform:
            self._judge(planner, selfish.weights)

    def _judge(self, trainee: _Trainee, weights: Weights) -> None:
        """Judge the policy that has `weights`, and keep it if it is `trainee`'s best so far."""
        playing, old = trainee.networks.get_weights(), trainee.found
        trainee.networks.set_weights(weights)
        flow = push_forward(self._model, trainee.strategy, self._judged)
        trainee.networks.set_weights(playing)
        found: Record = describe_flow(self._model, flow)
        found |= {"info": mean_info(self._model, flow)}
        gap, slack = found["exploitability"], ROUNDING * abs(found["return"])
        wanted, enough = (
            x * self._settings.tolerance * self._uniform + slack for x in (1, STOPPING)
        )
        is_better = not old or gap < old["exploitability"]
        if trainee.charging:
            gap = describe_flow(self._model, flow, trainee.charging)["exploitability"]
            found["charged_exploitability"] = gap
            is_better = not old or found["return"] > old["return"] - (gap <= enough) * enough
        if is_better:  # a sample may lack a rare shock, and so proves no convergence
            trainee.found = found | {"converged": gap <= wanted and self._is_exact}
            trainee.weights, trainee.is_done = weights, gap <= enough and self._is_exact

    def describe(self) -> Record:
        """The best policy so far, as the dict that `marl solve --json` prints."""
        selfish = self._trainees["equilibrium"].found
        found: Record = {"goal": self._settings.goal, "iterations": self.iterations}
        found |= self._best.found | {"uniform": self._uniform}
        found["converged"] &= selfish["converged"]
        found |= {} if self._is_exact else {"sampled_histories": JUDGED_HISTORIES}
        if planner := self._trainees.get("optimum"):
            found |= {
                "is_global": False,
                "starts": [planner.found["return"]],
                "equilibrium": selfish,
                "price_of_anarchy": price_of_anarchy(selfish["return"], found["return"]),
            }
        return found

    def tables(self) -> dict[str, Any]:
        return {}

    def get_state(self) -> State:
        trainees = {
            goal: {
                "playing": trainee.networks.get_weights(),
                "mean": trainee.mean,
                "best": trainee.weights,
                "found": trainee.found,
                "is_done": trainee.is_done,
                "baseline": trainee.baseline.means,
                "experience": trainee.experience.get_state(),
            }
            for goal, trainee in self._trainees.items()
        }
        return {
            "trainees": trainees,
            "learners": self._learners.answer(GetState()),
            "iterations": self.iterations,
            "uniform": list(self._of_uniform),
            "lost": self._lost,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> bool:
        """Restore what `get_state` returned, and say whether the game is still the one it was for.

        If it is not, the solver stays as it was made.
        """
        self._lost = state["lost"]
        if not np.allclose(state["uniform"], self._of_uniform, rtol=1e-9, atol=1e-12):
            self._lost += state["iterations"]
            return False
        self._learners.answer(SetState(state["learners"]))
        for goal, trainee in self._trainees.items():
            saved = state["trainees"][goal]
            trainee.networks.set_weights(saved["playing"])
            trainee.baseline.means = saved["baseline"].copy()
            trainee.experience.set_state(saved["experience"])
            trainee.mean, trainee.weights = saved["mean"], saved["best"]
            trainee.found, trainee.is_done = saved["found"], saved["is_done"]
        self.iterations, self._rng.bit_generator.state = state["iterations"], state["rng"]
        return True


def _moved(old: Weights, new: Weights, fraction: float) -> Weights:
    """The weights at `fraction` of the way from `old` to `new`. Statistics are those of `new`."""
    is_learned = {name: x.dtype.kind == "f" and STATISTICS not in name for name, x in new.items()}
    return {n: old[n] + fraction * (x - old[n]) if is_learned[n] else x for n, x in new.items()}
