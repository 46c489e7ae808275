"""The manual says what the code does."""

import re
import sys
from functools import cached_property, reduce
from importlib import import_module
from traceback import walk_stack

import pytest

import marl
from marl.config.layers import all_keys
from tests.helpers import ROOT
from tests.project import command_reference

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S))
    ]


def test_every_key_is_listed_with_its_default():
    text = (ROOT / "docs/configuration.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", text, re.M))
    assert sorted(listed) == sorted(all_keys())
    for key, default in listed.items():
        stated = marl.load_config(None, f"{key}={default}")
        values = [reduce(getattr, key.split("."), config) for config in (stated, marl.Config())]
        assert values[0] == values[1], key


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs/api.md").read_text()
    listed = re.findall(r"^::: .*\.(\w+)$", text, re.M)
    aliases = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", text, re.M)))
    packages = [marl, *(import_module(f"marl.{name}") for name in (*marl._PACKAGES, "torch"))]
    public = {name: getattr(package, name) for package in packages for name in package.__all__}
    described = {name for name in public if name in listed and public[name].__doc__}
    assert public.keys() - described == set(aliases)


def test_every_module_is_in_the_architectures_table():
    rows = re.findall(r"^\| (`.*?`) \|(.*)", (ROOT / "docs/architecture.md").read_text(), re.M)
    listed = {
        f"{room}{name}.py" if room.endswith("/") else room
        for rooms, rest in rows
        for room in re.findall(r"`(\S+/|\S+\.py)`", rooms)
        for name in re.findall(r"(?<!\()`(\w+)`", rest) or [""]
    }
    package = ROOT / "marl"
    assert listed == {str(path.relative_to(package)) for path in package.rglob("[!_]*.py")}


def test_the_reference_of_commands_is_the_parsers():
    assert command_reference.PAGE.read_text() == command_reference.reference(), (
        "run python -m tests.project.command_reference"
    )


def calls_in_training(folder, *settings):
    """Each (caller, callee) among public methods, in rounds that update but end no episode."""

    def is_public_method(frame):
        owner, _, name = frame.f_code.co_qualname.partition(".")
        is_ours = frame.f_globals.get("__name__", "").startswith(("marl.", "examples."))
        if not (is_ours and name.isidentifier()) or "_" in (owner[0], name[0]):
            return False
        return not isinstance(vars(frame.f_globals[owner])[name], property | cached_property)

    def note(frame, event, _):
        if event == "call" and is_public_method(frame):
            callers = filter(is_public_method, (outer for outer, _ in walk_stack(frame.f_back)))
            if caller := next(callers, None):
                calls.add((caller.f_code.co_qualname, frame.f_code.co_qualname))

    calls, config = set(), marl.load_config("env.id=examples.batched_env:Walkers", *settings)
    with marl.Trainer(config, folder / "run", progress=False) as trainer:
        trainer.train(4000)
        sys.setprofile(note)
        try:
            trainer.train(800)
        finally:
            sys.setprofile(None)
    return calls


def documented_calls(block):
    text = re.findall("```text\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[block]
    calls, chain = set(), []
    for indent, names in re.findall(r"^( *)([\w.]+(?:, [\w.]+)*)", text, re.M):
        for name in names.split(", "):
            chain[len(indent) // 2 :] = [name]
            calls |= {tuple(chain[-2:])} if indent else set()
    return calls


def test_the_architectures_call_stack_is_all_of_a_default_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 2)
    assert documented_calls(0) == calls_in_training(tmp_path)


def test_the_call_stack_of_an_update_is_whole_too(tmp_path):
    """The second process makes the same calls, where a profiler cannot follow."""
    calls, reached = calls_in_training(tmp_path, "overlap=false"), {"Inline.answer"}
    for _ in calls:
        reached |= {callee for caller, callee in calls if caller in reached}
    assert documented_calls(1) == {call for call in calls if call[0] in reached}


@pytest.mark.parametrize("text", snippets("yaml"))
def test_yaml_snippets_train(text, tmp_path, train):
    (tmp_path / "config.yaml").write_text(text)
    run = train(marl.load_config(tmp_path / "config.yaml", steps=100, overlap=False))
    assert marl.load_policy(run).get_weights()


@pytest.mark.parametrize("page", PAGES[:2], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """`make docs` checks the manual's own."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
