"""What is shipped beside the code: the lock files, and the guard against mismatched PyTorch add-ons."""

import os
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def locked(*names):
    lines = [line for name in names for line in (ROOT / f"requirements/{name}.txt").read_text().splitlines()]
    return dict(line.split("==") for line in lines if not line.startswith("#"))


@pytest.mark.parametrize("extras", [["cpu"], ["cpu", "test"], ["gpu"], ["gpu", "stores"]])
def test_the_lock_files_satisfy_the_project(extras):
    project, versions = PROJECT["project"], locked(*extras)
    wanted = project["dependencies"] + [text for extra in extras for text in project["optional-dependencies"][extra]]
    for requirement in map(Requirement, wanted):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run scripts/lock"


def test_the_wheel_pins_no_dependency_exactly():
    assert not [text for text in PROJECT["project"]["dependencies"] if "==" in text]


@pytest.mark.parametrize("torch_build,hidden", [("+cpu", True), ("+cu130", False)])
@pytest.mark.parametrize(
    "entry", ["import lethegate_offline", "import lethegate.torch_addons as addons; addons.hide_mismatched()"]
)
def test_cuda_addons_beside_a_cpu_torch_are_hidden_from_child_processes_too(tmp_path, entry, torch_build, hidden):
    venv.create(tmp_path, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    (site / "sitecustomize.py").write_text("print('the user has their own')")
    for package, build in [("torch", torch_build), ("torchvision", "+cu130"), ("torchaudio", "+cpu")]:
        (site / package).mkdir()
        (site / package / "__init__.py").touch()
        (site / package / "version.py").write_text(f"__version__ = '2.0{build}'")
    report = "from importlib.util import find_spec as f; print(not f('torchvision'), not f('torchaudio'), flush=True)"
    script = f"import subprocess, sys; {entry}; {report}; subprocess.run([sys.executable, '-c', {report!r}])"
    sources = os.pathsep.join(str(ROOT / folder) for folder in ("gateway", "offline"))
    environment = os.environ | {"PYTHONPATH": sources, "LETHEGATE_HIDDEN_MODULES": ""}
    output = subprocess.check_output([tmp_path / "bin/python", "-c", script], env=environment, text=True)
    assert output.splitlines() == ["the user has their own", f"{hidden} False"] * 2
