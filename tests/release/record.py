"""Records a release: python -m tests.release.record tests/fixtures/release-N [RUN ...].

Run it once, in a checkout of that release with this folder copied in. Never edit what it wrote.
Name the runs to record if an earlier record of the same format has the others. Then delete the
examples of the release before, and all of its record but `runs`, `sweep`, `best` and `export`.
"""

import json
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import marl
from tests.release import runs, surface


class Interrupt(marl.Callback):
    """Stops a run in mid-episode and between two moves of its target, and keeps its events."""

    def __init__(self):
        self.events, self.has_fired = {}, False

    def on_update_end(self, event):
        self.events["update"] = surface.fields(event)
        if (
            event.updates == (4 if event.learner.startswith("agent_") else 13)
            and not self.has_fired
        ):
            self.has_fired = True
            signal.raise_signal(signal.SIGTERM)

    def on_episode_end(self, event):
        self.events["episode"] = surface.fields(event)

    def on_run_start(self, event):
        self.events["run start"] = surface.fields(event)

    def on_log(self, event):
        self.events["log"] = surface.fields(event)

    def on_line_written(self, event):
        self.events["line"] = surface.fields(event)

    def on_run_end(self, event):
        self.events["run end"] = surface.fields(event)


def record_run(run, settings):
    interrupt = Interrupt()
    with suppress(KeyboardInterrupt):
        config = marl.load_config(None, *settings.split())
        marl.train(config, run, callbacks=[interrupt], progress=False)
    (run / ".lock").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        ended = marl.resume(shutil.copytree(run, Path(folder, run.name)), progress=False)
        lines = (ended / "metrics.jsonl").read_text().splitlines()
        return interrupt.events, {
            "values": runs.values(run),
            "weights": runs.weight_names(run),
            "evaluation": marl.evaluate(run, games=2) | {"run": ""},
            "final_values": runs.values(ended),
            "final_metrics": [json.loads(line) | {"seconds": 0} for line in lines],
        }


def main(out, names):
    results = {}
    for name in names:
        events, results[name] = record_run(out / name, runs.RUNS[name])
    settings, grid = runs.SWEEP
    marl.sweep(marl.load_config(None, *settings.split()), grid, out / "sweep", seeds=2)
    for lock in out.rglob(".lock"):
        lock.unlink()
    shutil.copytree("examples", out / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    objects, public = runs.objects(), surface.public_names()
    record = {
        "names": public,
        "callables": surface.callables(public, objects),
        "classes": surface.classes(public),
        "attributes": {"mechanism": [n for n in vars(objects["mechanism"]) if n[0] != "_"]},
        "events": events,
        "commands": surface.commands(),
        "defaults": surface.defaults(),
        "choices": surface.choices(),
        "presets": surface.preset_names(),
        "snippets": surface.snippets(),
        "runs": results,
        **runs.other_results(out),
    }
    (out / "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or runs.RUNS)
