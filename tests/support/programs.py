"""Programs from outside Python that some tests drive."""

import os
import shutil

import pytest

from tests.support.servers import ROOT


def program(name):
    """Its path. A missing one skips the test, except in CI."""
    path = shutil.which(name)
    if not path:
        _missing(f"needs {name} on PATH")
    return path


def tool_file(name):
    """Its path under .tools. A missing one skips the test, except in CI."""
    path = ROOT / ".tools" / name
    if not path.exists():
        _missing(f"needs .tools/{name}")
    return path


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
