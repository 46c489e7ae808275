"""Games that remember something from one episode to the next."""

from tests.games import Toy

EPISODES = [0]


class OnTheClass(Toy):
    """Its penalty grows with the episodes of all games together."""

    episodes = 0

    def begin(self):
        OnTheClass.episodes += 1

    def reward(self, agent, actions):
        return -float(OnTheClass.episodes)


class InAGlobal(Toy):
    def begin(self):
        EPISODES[0] += 1

    def reward(self, agent, actions):
        return -float(EPISODES[0] > 30)


class Harder(Toy):
    """Its penalty grows after so many episodes."""

    def __init__(self, after=30):
        super().__init__()
        self.episodes, self.after = 0, after

    def begin(self):
        self.episodes += 1

    def reward(self, agent, actions):
        return actions[agent] - 10.0 * (self.episodes > self.after)


class Saved(Harder):
    def get_state(self):
        return {"episodes": self.episodes}

    def set_state(self, state):
        self.episodes = state["episodes"]


def forget():
    """As a new process would."""
    OnTheClass.episodes = EPISODES[0] = 0
