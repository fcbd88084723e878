import torch

import factories
from veilmatch.method import TorchBackend
from veilmatch.training.model_specs import build_method


def test_backend_encodes_in_ieee_float32_unless_it_opts_out(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch.device.supports_bfloat16", lambda _: True)
    convolutions = torch.backends.cudnn.conv
    network = build_method(factories.create_design(), factories.CROP_SPEC)
    crops, observed = factories.create_store(tmp_path).read([0, 1]), []
    network.encoder.backbone.trunk.register_forward_hook(
        lambda _, __, maps: observed.append((maps.dtype, convolutions.fp32_precision))
    )
    TorchBackend(network, factories.CPU).encode(crops)
    TorchBackend(network, factories.CPU, uses_mixed_precision=True).encode(crops)
    assert observed == [(torch.float32, "ieee"), (torch.bfloat16, "tf32")]
