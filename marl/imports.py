"""Finds the user's own code by a name such as `my_package.my_module:function`."""

import importlib
import os
import sys
from functools import reduce
from typing import Any

from marl.errors import MarlError


def import_named(name: str, setting: str) -> Any:
    module, _, attribute = name.partition(":")
    # `python -m marl` can import from the working directory, so the `marl` command should too.
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return reduce(getattr, filter(None, attribute.split(".")), importlib.import_module(module))
    except Exception as error:
        raise MarlError(f"{setting}: cannot import '{name}': {error}") from error
