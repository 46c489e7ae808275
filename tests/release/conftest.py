import json

import pytest

from tests.helpers import ROOT

RELEASES = sorted(path.parent for path in (ROOT / "tests/fixtures").glob("*/record.json"))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda path: path.name)
def release(request):
    """The folder of runs that a release wrote."""
    return request.param


@pytest.fixture(scope="session")
def record(release):
    return json.loads((release / "record.json").read_text())
