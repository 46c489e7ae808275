"""Tables of the short names, such as "mfq", by which a config names built-in code.

They cover algorithms, mean-field estimators, trackers, games and scripted players. A user's own
code is named as "module:name" instead.
"""

from collections.abc import Mapping

ALGORITHMS = {
    "mfq": "marl.algorithms:MeanFieldQ",
    "iql": "marl.algorithms:IndependentQ",
    "mfac": "marl.algorithms:MeanFieldActorCritic",
    "iac": "marl.algorithms:IndependentActorCritic",
    "mfppo": "marl.algorithms:MeanFieldPPO",
    "ippo": "marl.algorithms:IndependentPPO",
    "mappo": "marl.algorithms:MAPPO",
    "vdn": "marl.algorithms:VDN",
    "qmix": "marl.algorithms:QMIX",
    "mfsac": "marl.algorithms:MeanFieldSAC",
    "isac": "marl.algorithms:IndependentSAC",
    "omd": "marl.algorithms:OnlineMirrorDescent",
}
TABLE_SOLVER, NETWORK_SOLVER = "solver", "smd"  # they compute with a game's model, not samples
ALL_ALGORITHMS = ALGORITHMS | {
    TABLE_SOLVER: "marl.algorithms.solver:Solver",
    NETWORK_SOLVER: "marl.algorithms:StructuralMirrorDescent",
}
DEFAULT_ALGORITHM = "mfq"
MODELLED_ALGORITHM = "omd"  # the default in a MeanFieldGame or a CommonNoiseGame
BEST_RESPONSE = "mfppo"  # what `exploit` learns with: it takes any actions and units of reward
AUCTION = "fpi"  # a seller and her buyers, in place of agents in a game
ESTIMATORS = {
    name: f"marl.mean_fields:{name.title()}"
    for name in (
        "mean",
        "types",
        "dirichlet",
        "predicted",
        "attention",
        "observations",
        "distribution",
    )
}
TRACKERS = {"wandb": "marl.trackers:Wandb", "mlflow": "marl.trackers:Mlflow"}
# Each game's smallest map. MAgent2 only asserts it, and past that its engine aborts the process.
MAGENT_GAMES = {
    "battle_v4": 12,
    "battlefield_v5": 46,
    "adversarial_pursuit_v4": 7,
    "combined_arms_v6": 16,
    "gather_v5": 0,
    "tiger_deer_v4": 10,
}
MAGENT_VIEW_OPTIONS = ("minimap_mode", "extra_features")  # each adds to what an agent sees
GAMES = {
    **{name.rpartition("_")[0]: f"magent2.environments.{name}" for name in MAGENT_GAMES},
    **{name: f"magent2.environments.{name}" for name in MAGENT_GAMES},
    "beach_bar": "marl.envs:BatchedBeachBar",
    "congestion": "marl.envs:BatchedCongestion",
    "ising": "marl.envs:BatchedIsing",
    "spread": "marl.envs:Spread",
    "squeeze": "marl.envs:BatchedSqueeze",
    "crowd": "marl.envs:CrowdModelling",
    "epidemic": "marl.envs:Epidemic",
    "four_rooms": "marl.envs:FourRooms",
    "left_right": "marl.envs:LeftRight",
    "linear_quadratic": "marl.envs:LinearQuadratic",
    "routing": "marl.envs:Routing",
    "closing_bar": "marl.envs:ClosingBar",
    "commute": "marl.envs:Commute",
    "variant": "marl.envs:Variant",
    "systemic_risk": "marl.envs:SystemicRisk",
}
DATA_FILES = {"routing": ("network", "trips", "tolls")}  # the env.kwargs that name a game's files
# The episode lengths that BenchMARL gives VMAS's scenarios, many of which have no end of their own.
VMAS_STEPS = 100
VMAS_LONGER_STEPS = {
    **dict.fromkeys(("football", "passage", "ball_passage"), 500),
    **dict.fromkeys(("joint_passage", "joint_passage_size"), 500),
    "multi_give_way": 200,
}
SCRIPTS = {"random": "marl.agents.scripted:Random", "rush": "marl.envs.adapters.magent.rush:Rush"}
CHAMPION = "champion"


def short_name(name: str, built_ins: Mapping[str, str]) -> str:
    """The standard short name of a built-in component, such as "mfq" for mean-field Q-learning.

    `built_ins` maps short names to import paths, and `name` may be either: "MFQ" and
    "marl.algorithms:MeanFieldQ" both give "mfq". If a path has several short names, the first is
    returned. A name that is not built in is returned unchanged.
    """
    path = built_ins.get(name.lower().replace("-", "_"), name.removesuffix(":parallel_env"))
    return next((short for short, target in built_ins.items() if target == path), name)


def is_user_code(name: str | None) -> bool:
    """Whether `name` refers to a user's code ("module:name"), and not to a built-in like "mfq"."""
    return name is not None and ":" in name
