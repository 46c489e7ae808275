"""BenchMARL's IPPO on VMAS's navigation, in its own environment. It prints one JSON object.

Its one argument is the JSON of benchmarks/navigation.py's `WORK`, with a `seed` and `threads`.
"""

import json
import sys
import tempfile
import time

import torch
from benchmarl.algorithms import IppoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig


class Clock(Callback):
    def __init__(self):
        super().__init__()
        self.times = []

    def on_batch_collected(self, batch):
        self.times.append(time.perf_counter())


def main(worlds, agents, horizon, rollouts, epochs, frames, layers, seed, threads):
    torch.set_num_threads(threads)
    config, clock = ExperimentConfig.get_from_yaml(), Clock()
    config.on_policy_n_envs_per_worker = worlds
    config.on_policy_collected_frames_per_batch = worlds * horizon
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = epochs, frames
    config.max_n_iters, config.max_n_frames = rollouts, None
    config.evaluation = config.render = config.create_json = False
    config.loggers = []
    task = VmasTask.NAVIGATION.get_from_yaml()
    task.config["n_agents"] = agents
    model = MlpConfig(num_cells=layers, layer_class=torch.nn.Linear, activation_class=torch.nn.Tanh)
    with tempfile.TemporaryDirectory() as config.save_folder:
        Experiment(
            task, IppoConfig.get_from_yaml(), model, seed, config, model, callbacks=[clock]
        ).run()
    times = clock.times[len(clock.times) // 4 :]
    rate = (len(times) - 1) * worlds * agents * horizon / (times[-1] - times[0])
    print(json.dumps({"steps_per_second": rate}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
