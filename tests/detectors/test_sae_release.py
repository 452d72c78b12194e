import os
import shutil
import subprocess
import sys

from lethegate.detectors.setup import SHIPPED_SAE

COMPARE = """
import sys, torch
from lethegate.detectors.sae import Sae
release, folder = (vars(Sae.load(source).columns) for source in sys.argv[1:])
assert all(torch.equal(release[name], folder[name]) for name in folder)
"""


def test_a_release_id_loads_through_sae_lens_like_its_folder(tmp_path):
    """The shipped SAE stands where a download of this release would be cached."""
    repository = tmp_path / "models--jbloom--GPT2-Small-SAEs-Reformatted"
    shutil.copytree(SHIPPED_SAE, repository / "snapshots" / ("0" * 40) / "blocks.7.hook_resid_pre")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    command = [sys.executable, "-c", COMPARE, "gpt2-small-res-jb/blocks.7.hook_resid_pre", str(SHIPPED_SAE)]
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
