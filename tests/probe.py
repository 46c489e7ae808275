"""Prints the settings of a process that marl owns, once both backends are loaded."""

import json
import os

from marl.core.backends import BACKENDS, load_backend
from marl.core.interfaces import Placement
from marl.process import own_process

own_process()
for name in BACKENDS:
    load_backend(name, Placement(device="cpu", threads=1))

import tensorflow as tf  # noqa: E402
import torch  # noqa: E402

settings = {
    "torch": torch.get_num_threads(),
    "within": tf.config.threading.get_intra_op_parallelism_threads(),
    "between": tf.config.threading.get_inter_op_parallelism_threads(),
    "logs": os.environ["TF_CPP_MIN_LOG_LEVEL"],
    "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS"),
}
print(json.dumps(settings))
