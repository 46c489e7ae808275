"""A mean-field game of your own: python examples/mean_field_game.py [STEPS].

Commuters choose when to leave home. The road is slower the more of them are on it, and they pay
for being on it, for arriving early, and most for arriving late.
"""

import sys

import numpy as np

import marl

HOME, WORK, DUE = 0, 4, 9  # the places between are stretches of road
WAIT, GO = 0, 1


class Commute(marl.MeanFieldGame):
    places, actions, horizon = 5, 2, 14

    def start(self):
        return np.arange(self.places) == HOME

    def moves(self, time, crowd):
        here = np.eye(self.places)
        ahead = here[np.minimum(np.arange(self.places) + 1, WORK)]
        speed = 1 - 0.8 * crowd[:, GO, None]
        return np.stack([here, speed * ahead + (1 - speed) * here], axis=1)

    def rewards(self, time, crowd):
        lateness = 30.0 * (time >= DUE)
        costs = [lateness, *(10 + 40 * crowd[1:WORK].sum(axis=1) + lateness), 5 * (time < DUE)]
        return -np.array(costs)[:, None]


def main(steps=None):
    config = marl.load_config(algorithm="omd", **{"steps": int(steps)} if steps else {})
    result = marl.exploit(marl.train(config, env=Commute), env=Commute)
    print("Exploitability {exploitability:.3g}; uniform play's is {uniform:.3g}".format(**result))


if __name__ == "__main__":
    main(*sys.argv[1:])
