"""Learned exploitability beside the exact value: python -m experiments.best_responses RUN...

Each run is made worse, by random actions, until it has each share of uniform play's exploitability.
"""

import sys

from scipy.optimize import brentq

import marl
from experiments.shared import FRESH_SEED
from marl.process import own_process

SHARES = (1, 0.3, 0.05)


def compare(run: str, share: float) -> str:
    def exploit(epsilon: float, **how: object) -> dict:
        return marl.exploit(run, overrides=f"play.epsilon={epsilon}", **how)

    def excess(epsilon: float) -> float:
        return exploit(epsilon)["exploitability"] - share * exploit(1)["exploitability"]

    epsilon = brentq(excess, 0, 1, xtol=1e-4) if excess(0) < 0 else 0
    exact, learned = exploit(epsilon), exploit(epsilon, method="learned", seed=FRESH_SEED)
    return "{}: exact {:.3f}, learned {:.3f} ({:.3f} to {:.3f})".format(
        run, exact["exploitability"], learned["exploitability"], *learned["interval"]
    )


if __name__ == "__main__":
    own_process()
    for run in sys.argv[1:]:
        for share in SHARES:
            print(compare(run, share), flush=True)
