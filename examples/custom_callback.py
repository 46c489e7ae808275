"""A callback that reports each new record for the red army's return."""

import marl


class Records(marl.Callback):
    def __init__(self):
        self.best, self.updates = float("-inf"), 0

    def on_update_end(self, event):
        self.updates = event.updates

    def on_episode_end(self, event):
        if event.returns["red"] > self.best:
            self.best = event.returns["red"]
            print(f"record after {self.updates} updates: {self.best:.1f}")


if __name__ == "__main__":
    config = marl.load_config("battle", "env.kwargs.map_size=20", steps=20_000)
    marl.train(config, callbacks=[Records()])
