import json

import pytest

from tests.helpers import ROOT

RELEASES = sorted(path.parent for path in (ROOT / "tests/fixtures").glob("*/record.json"))
RECORDS = {release: json.loads((release / "record.json").read_text()) for release in RELEASES}
LATEST = RELEASES[-1]  # whose names, examples and manual a program may rely on


def recording(key):
    """For a test of what only some releases recorded."""
    releases = [release for release in RELEASES if key in RECORDS[release]]
    return pytest.mark.parametrize("release", releases, indirect=True, ids=lambda path: path.name)


@pytest.fixture(scope="session", params=RELEASES, ids=lambda path: path.name)
def release(request):
    """The folder of runs that a release wrote."""
    return request.param


@pytest.fixture(scope="session")
def record(release):
    return RECORDS[release]
