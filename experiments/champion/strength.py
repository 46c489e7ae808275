"""The champion that ships, against fresh runs of `battle-strong` and against `rush`."""

import marl
from experiments.shared import FRESH_SEED, Experiment

SEEDS, GAMES, MAPS = 2, 40, (24, 40, 45, 80)

if __name__ == "__main__":
    config = marl.load_config("battle-strong", seed=FRESH_SEED)
    runs = Experiment(__doc__, "battle-strong").sweep("", config, {}, SEEDS)
    for opponent, size in [*((run, 40) for run in runs), *(("rush", size) for size in MAPS)]:
        how = {"games": GAMES, "overrides": f"env.kwargs.map_size={size}"}
        (result,) = marl.evaluate("champion", opponent, **how)["results"]
        form = "{opponent}, map {}: {wins} of {games}, {own_survivors:.1f} to {enemy_survivors:.1f}"
        print(form.format(size, **result), flush=True)
