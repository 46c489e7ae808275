"""The short names of the parts that ship. Any other goes by module:name."""

ALGORITHMS = {
    "mfq": "marl.algorithms:MeanFieldQ",
    "iql": "marl.algorithms:IndependentQ",
    "mfac": "marl.algorithms:MeanFieldActorCritic",
    "iac": "marl.algorithms:IndependentActorCritic",
    "mfppo": "marl.algorithms:MeanFieldPPO",
    "ippo": "marl.algorithms:IndependentPPO",
}
AUCTION = "fpi"  # a seller and her buyers, in place of agents in a game
ESTIMATORS = {
    name: f"marl.mean_fields:{name.title()}"
    for name in ("mean", "types", "dirichlet", "predicted", "attention")
}
TRACKERS = {"wandb": "marl.trackers:Wandb", "mlflow": "marl.trackers:Mlflow"}
