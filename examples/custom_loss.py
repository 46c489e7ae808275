"""A loss of your own: python examples/custom_loss.py BACKEND.

Soft Q-learning, whose next value is T log Σ exp(Q / T).
"""

import sys

import marl


def torch_loss(online, target, batch):
    from marl.torch import mask, pick

    temperature, after = batch["temperature"], batch["next"]
    next_q = mask(target(after)["values"] / temperature, after.get("legal"))
    y = batch["reward"] + batch["discount"] * temperature * next_q.logsumexp(-1)
    q = pick(online(batch["now"])["values"], batch["action"])
    return (q - y) ** 2, q - y, {"q": q}  # the mean of q is logged as q/TEAM


def tensorflow_loss(online, target, batch):
    import tensorflow as tf

    from marl.tensorflow import mask, pick

    temperature, after = batch["temperature"], batch["next"]
    next_q = mask(target(after)["values"] / temperature, after.get("legal"))
    y = batch["reward"] + batch["discount"] * temperature * tf.reduce_logsumexp(next_q, -1)
    q = pick(online(batch["now"])["values"], batch["action"])
    return (q - y) ** 2, q - y, {"q": q}


def main(backend="torch", *overrides):
    loss = {"torch": torch_loss, "tensorflow": tensorflow_loss}[backend]
    small = ("env.kwargs.map_size=20", "steps=100_000", "overlap=false")
    run = marl.train(marl.load_config("battle", *small, *overrides, backend=backend), loss=loss)
    print(f"Now try: marl plot {run} --metric q/red --out q.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
