"""A whole algorithm: python examples/custom_algorithm.py BACKEND.

Mean-field Q-learning of the return's quantiles (Dabney et al. 2018), which lets a cautious army
choose its actions by their worst outcomes.
"""

import math
import sys

import marl


class QuantileQ(marl.Algorithm):
    quantiles: int = 8  # options.quantiles
    share: float = 1.0  # of the quantiles, from the lowest, that actions are chosen by

    def outputs(self, actions):
        return {"quantiles": actions * self.quantiles}

    def values(self, outputs):
        flat = outputs["quantiles"]
        by_action = flat.reshape(len(flat), -1, self.quantiles)
        return by_action[..., : math.ceil(self.share * self.quantiles)].mean(-1)

    def loss(self, backend, settings):
        return {"torch": self.torch_loss, "tensorflow": self.tensorflow_loss}[backend]

    def torch_loss(self, online, target, batch):
        import torch

        from marl.torch import mask

        shape, rows = (-1, online.spec.actions, self.quantiles), torch.arange(len(batch["action"]))
        after = target(batch["next"])["quantiles"].view(shape)
        best = mask(after.mean(-1), batch["next"].get("legal")).argmax(-1)
        y = batch["reward"][:, None] + batch["discount"][:, None] * after[rows, best]
        z = online(batch["now"])["quantiles"].view(shape)[rows, batch["action"]]
        gaps = y[:, None, :] - z[:, :, None]  # [rows, own quantile, target's quantile]
        levels = (torch.arange(self.quantiles, device=z.device)[:, None] + 0.5) / self.quantiles
        return torch.maximum(levels * gaps, (levels - 1) * gaps).mean((1, 2)), gaps.mean((1, 2))

    def tensorflow_loss(self, online, target, batch):
        import tensorflow as tf

        from marl.tensorflow import mask

        shape = (-1, online.spec.actions, self.quantiles)
        after = tf.reshape(target(batch["next"])["quantiles"], shape)
        best = tf.argmax(mask(tf.reduce_mean(after, -1), batch["next"].get("legal")), -1)
        chosen = tf.gather(after, best, batch_dims=1)
        y = batch["reward"][:, None] + batch["discount"][:, None] * chosen
        now = tf.reshape(online(batch["now"])["quantiles"], shape)
        gaps = y[:, None, :] - tf.gather(now, batch["action"], batch_dims=1)[:, :, None]
        levels = (tf.range(self.quantiles, dtype=tf.float32)[:, None] + 0.5) / self.quantiles
        losses = tf.maximum(levels * gaps, (levels - 1) * gaps)
        return tf.reduce_mean(losses, (1, 2)), tf.reduce_mean(gaps, (1, 2))


def main(backend="torch", *overrides):
    small = ("env.kwargs.map_size=20", "steps=100_000", "overlap=false")
    config = marl.load_config("battle", *small, *overrides, backend=backend)
    run = marl.train(config, algorithm=QuantileQ(share=0.75))
    (result,) = marl.evaluate(run, games=4, algorithm=QuantileQ)["results"]
    print(f"{result['wins']} of 4 won against random play")


if __name__ == "__main__":
    main(*sys.argv[1:])
