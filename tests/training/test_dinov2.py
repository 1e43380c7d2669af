import numpy as np
import pytest

from leafscope.core.errors import ModelError

torch = pytest.importorskip("torch", reason="needs the train extra")

import timm  # noqa: E402
from safetensors.torch import save_file  # noqa: E402

from leafscope.training.encoders import dinov2  # noqa: E402


def test_missing_weights_file_names_the_option(tmp_path):
    with pytest.raises(ModelError, match="--backbone-weights"):
        dinov2.build_encoder([np.zeros((56, 70, 3), np.uint8)], tmp_path / "model.safetensors")


@pytest.mark.integration
def test_preparing_quantisation_does_not_change_the_features(tmp_path):
    torch.manual_seed(0)
    vit = timm.create_model(dinov2.ARCHITECTURE, init_values=0.5, dynamic_img_size=True).eval()
    vit.requires_grad_(False).pos_embed.zero_()  # timm resizes it with another filter
    save_file(vit.state_dict(), tmp_path / "model.safetensors")
    pixels = torch.randint(256, (1, 42, 56, 3), dtype=torch.uint8)
    mean, deviation = (torch.tensor(vit.pretrained_cfg[name]) for name in ("mean", "std"))
    expected = vit.forward_features(((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2))
    encoder = dinov2.Dinov2Encoder(tmp_path / "model.safetensors")
    encoder.prepare_quantisation([pixels])
    last_block = encoder(pixels)[0].flatten(1, 2)[..., -vit.embed_dim :]
    assert torch.allclose(last_block, expected[:, 1:], atol=2e-3)
