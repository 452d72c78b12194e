"""SAE loading, against sae-lens itself, and the shipped SAE on the real default model."""

import json
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import save_file

from lethegate.detectors.activations.sae import Sae
from lethegate.detectors.activations.truncated_model import TruncatedModel
from lethegate.detectors.errors import FitError
from lethegate.detectors.fit.fitter import Fitter
from lethegate.detectors.setup import DEFAULT_MODEL, SHIPPED_SAE, FitSetup, choose_tap, start_tokens

WIDTH = 16
HIDDEN = torch.randn(2000, WIDTH, generator=torch.Generator().manual_seed(0))


def saved(folder, kind="Standard", hook="blocks.2.hook_resid_post", **settings):
    import sae_lens  # slow, and every process that collects tests would pay for it
    from sae_lens.saes.sae import SAEMetadata

    torch.manual_seed(0)
    config = getattr(sae_lens, f"{kind}SAEConfig")(WIDTH, 64, metadata=SAEMetadata(hook_name=hook), **settings)
    sae = getattr(sae_lens, f"{kind}SAE")(config).requires_grad_(False)
    for name, parameter in sae.named_parameters():
        parameter.copy_(torch.rand_like(parameter) if name == "threshold" else torch.randn_like(parameter) / 4)
    sae.save_model(folder)
    return sae


def assert_same_latents(ours, theirs):
    # Weights are rounded to bfloat16, which can move a value across its threshold.
    assert (theirs > 0).float().mean() > 0.05
    assert torch.isclose(ours, theirs, atol=0.05).float().mean() > 0.997


@pytest.mark.parametrize(
    "kind,settings",
    [
        ("Standard", {}),
        ("Standard", {"normalize_activations": "constant_norm_rescale"}),
        ("JumpReLU", {"apply_b_dec_to_input": False}),
        ("TopK", {"k": 8}),
        ("TopK", {"k": 8, "rescale_acts_by_decoder_norm": True}),
    ],
)
def test_latents_and_reconstruction_equal_sae_lens(tmp_path, kind, settings):
    theirs, ours, hidden = saved(tmp_path, kind, **settings), Sae.load(str(tmp_path)), 2 * HIDDEN
    assert_same_latents(ours.latents(hidden), theirs.encode(hidden))
    explained = 1 - (theirs(hidden) - hidden).square().sum() / (hidden - hidden.mean(0)).square().sum()
    assert ours.reconstruction(hidden).explained_variance == pytest.approx(float(explained), rel=0.01)


def test_a_batchtopk_checkpoint_reads_as_its_export(tmp_path):
    import sae_lens

    sae = sae_lens.BatchTopKTrainingSAE(sae_lens.BatchTopKTrainingSAEConfig(WIDTH, 64, k=8, decoder_init_norm=0.7))
    sae.topk_threshold.fill_(0.4)
    sae.save_model(tmp_path / "checkpoint")
    sae.save_inference_model(tmp_path / "export")
    exported = sae_lens.SAE.load_from_disk(tmp_path / "export")
    assert_same_latents(Sae.load(str(tmp_path / "checkpoint")).latents(HIDDEN), exported.encode(HIDDEN))


def test_topk_gets_thresholds_that_fire_on_much_the_same_tokens(tmp_path):
    saved(tmp_path, "TopK", k=8)
    sae = Sae.load(str(tmp_path))
    competing = sae.latents(HIDDEN[1000:]) > 0
    alone = sae.with_thresholds(sae.thresholds(HIDDEN[:1000])).latents(HIDDEN[1000:]) > 0
    assert (competing & alone).sum() / (competing | alone).sum() > 0.6


def test_a_scaled_sae_needs_its_factor(tmp_path):
    """Field case 25."""
    theirs = saved(tmp_path, normalize_activations="expected_average_only_in")
    with pytest.raises(FitError, match="scaling factor is missing"):
        Sae.load(str(tmp_path))
    (tmp_path / "activation_scaler.json").write_text(json.dumps({"scaling_factor": 0.1}))
    assert_same_latents(Sae.load(str(tmp_path)).latents(10 * HIDDEN), theirs.encode(HIDDEN))


def test_an_sae_for_centred_weights_is_refused_on_uncentred_states(tmp_path):
    """Field case 26. This SAE is exact on centred states, and has never seen their mean."""
    import sae_lens

    sae = sae_lens.StandardSAE(sae_lens.StandardSAEConfig(WIDTH, 2 * WIDTH)).requires_grad_(False)
    centring = torch.eye(WIDTH) - 1 / WIDTH
    sae.W_dec.copy_(torch.cat([centring, -centring]))
    sae.W_enc.copy_(sae.W_dec.T)
    sae.save_model(tmp_path)
    Sae.load(str(tmp_path)).check(HIDDEN @ centring)
    with pytest.raises(FitError, match="centred weights"):
        Sae.load(str(tmp_path)).check(HIDDEN + 3 * HIDDEN[:, :1])


@pytest.mark.parametrize(
    "kind,settings,cause",
    [("Gated", {}, "gated SAE"), ("Standard", {"normalize_activations": "layer_norm"}, "layer_norm")],
)
def test_kinds_that_the_gate_cannot_serve_are_named(tmp_path, kind, settings, cause):
    saved(tmp_path, kind, **settings)
    with pytest.raises(FitError, match=cause):
        Sae.load(str(tmp_path))


def test_choosing_the_tap(tmp_path):
    snapshot = hf_hub_download(DEFAULT_MODEL, "config.json").removesuffix("/config.json")
    assert choose_tap(DEFAULT_MODEL, 30, 576, None, None) == (str(SHIPPED_SAE.resolve()), 6)
    assert choose_tap(snapshot, 30, 576, None, 6) == (str(SHIPPED_SAE.resolve()), 6)
    assert choose_tap(DEFAULT_MODEL, 30, 576, "none", 3) == (None, 3)
    assert choose_tap("another/model", 40, 576, None, None) == (None, 8)
    saved(tmp_path, hook="blocks.2.hook_resid_pre")
    assert choose_tap("another/model", 4, WIDTH, str(tmp_path), None) == (str(tmp_path), 1)
    saved(tmp_path / "mlp", hook="blocks.2.hook_mlp_out")
    for sae, width, layer, cause in [
        (tmp_path, WIDTH, 3, "reads layer 1, not layer 3"),
        (tmp_path, 32, None, "reads 16 values"),
        (tmp_path / "mlp", WIDTH, None, "residual stream"),
        (tmp_path.parent, WIDTH, None, "not a sae-lens folder"),
        (tmp_path / "absent", WIDTH, None, "neither a folder nor"),
        ("llama_scope_lxr_8x/absent", WIDTH, None, "has no SAE absent"),
        ("none", WIDTH, 4, "layers 0 to 3"),
    ]:
        with pytest.raises(FitError, match=cause):
            choose_tap("another/model", 4, width, str(sae), layer)


def test_a_release_id_loads_through_sae_lens_like_its_folder(tmp_path, monkeypatch):
    """The shipped SAE stands where a download of this release would be cached."""
    repository = tmp_path / "models--jbloom--GPT2-Small-SAEs-Reformatted"
    shutil.copytree(SHIPPED_SAE, repository / "snapshots" / ("0" * 40) / "blocks.7.hook_resid_pre")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    sources = ("gpt2-small-res-jb/blocks.7.hook_resid_pre", str(SHIPPED_SAE))
    release, folder = (vars(Sae.load(source).columns) for source in sources)
    assert all(torch.equal(release[name], folder[name]) for name in folder)


def test_a_cached_gemma_scope_2_sae_needs_no_hub(tmp_path, monkeypatch):
    """Small tensors stand where its download would be cached, and nothing listens at the Hub's address."""
    repository = tmp_path / "models--google--gemma-scope-2-270m-pt"
    folder = repository / "snapshots" / ("0" * 40) / "resid_post/layer_12_width_16k_l0_big"
    folder.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    (folder / "config.json").write_text(json.dumps({"architecture": "jump_relu", "model_name": "gemma-3-270m-pt"}))
    tensors = {"w_enc": torch.randn(WIDTH, 32), "w_dec": torch.randn(32, WIDTH), "b_dec": torch.zeros(WIDTH)}
    save_file(tensors | {"b_enc": torch.zeros(32), "threshold": torch.ones(32)}, folder / "params.safetensors")
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        settings = {"HF_HUB_CACHE": str(tmp_path), "ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        source = "gemma-scope-2-270m-pt-res/layer_12_width_16k_l0_big"
        for offline in (False, True):
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
            assert choose_tap("google/gemma-3-270m", 18, WIDTH, source, None) == (source, 12)
            assert torch.equal(Sae.load(source).decoder, tensors["w_dec"].bfloat16())
        with pytest.raises(FitError, match="LocalEntryNotFoundError"):
            Sae.load(source.replace("big", "medium"))


def test_the_shipped_sae_is_small_and_loads_without_sae_lens():
    assert sum(file.stat().st_size for file in SHIPPED_SAE.iterdir()) < 10_000_000
    script = (
        f"import sys; from lethegate.detectors.activations.sae import Sae; Sae.load({str(SHIPPED_SAE)!r});"
        "assert not {'sae_lens', 'datasets', 'vllm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_verify_on_the_default_model(tmp_path):
    setup = FitSetup(DEFAULT_MODEL, 6, tmp_path, str(SHIPPED_SAE))
    fitter = Fitter(setup)
    assert start_tokens(fitter.model.tokenizer) == [fitter.model.tokenizer.convert_tokens_to_ids("<|im_start|>")]
    tokens = fitter.probe_tokens()
    states = fitter.model.state(tokens)
    fitter.verify(tokens, states.bfloat16())
    for served, cause in [
        (TruncatedModel(replace(setup, layer=5)).state(tokens), "differ from Transformers'"),
        (states[1:], "shape"),
        (states * torch.nan, "not finite"),
    ]:
        with pytest.raises(FitError, match=cause):
            fitter.verify(tokens, served)
    with pytest.raises(FitError, match="does not reconstruct"):
        fitter.sae.check(states[1:].roll(1, dims=1))
