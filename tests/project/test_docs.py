"""The manual says what the code does."""

import re
import sys
from functools import reduce
from importlib import import_module
from traceback import walk_stack

import pytest

import marl
from marl.config.layers import all_keys
from tests.helpers import ROOT, SMALL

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


def test_the_architectures_call_stack_is_the_real_one(tmp_path):
    def note(frame, event, _):
        names = [own.f_code.co_qualname for own, _ in walk_stack(frame)] * (event == "call")
        stack = [name for name in names[::-1] if re.fullmatch(r"(\w+\.)?[a-z]\w*", name)]
        if "Trainer.train" in stack:
            real.add(tuple(stack[stack.index("Trainer.train") :]))

    real, chain = set(), []
    config = marl.load_config(None, *SMALL, "env.id=examples.batched_env:Walkers")
    with marl.Trainer(config, tmp_path / "run", progress=False) as trainer:
        sys.setprofile(note)
        trainer.train(400)
        sys.setprofile(None)
    (text,) = re.findall("```text\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    for indent, name in re.findall(r"^( *)(\S+)", text, re.M):
        chain[len(indent) // 2 :] = [name]
        assert tuple(chain) in real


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
