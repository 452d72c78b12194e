"""Programs from outside Python that some tests drive."""

import os
import shutil

import pytest


def program(name):
    """Its path. A missing one skips the test, except in CI."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")
    return path
