"""A pretrained DINOv2 transformer, exported as a quantised ONNX encoder."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from leafscope.core.errors import ModelError
from leafscope.core.types import Array
from leafscope.training.encoders import quantisation
from leafscope.training.onnx_export import export_encoder

ARCHITECTURE = "vit_small_patch14_dinov2.lvd142m"
PATCH_SIZE = 14
OUTPUT_DEPTHS = (3, 6, 9, 12)  # the transformer blocks whose outputs are concatenated


class Dinov2Block(nn.Module):
    """A timm transformer block, with its constant factors folded into the weights."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.qkv, self.projection = block.norm1, block.attn.qkv, block.attn.proj
        self.norm2, self.mlp, self.head_count = block.norm2, block.mlp, block.attn.num_heads
        self.attention = quantisation.compute_attention
        for layer, gain in ((self.projection, block.ls1.gamma), (self.mlp.fc2, block.ls2.gamma)):
            layer.weight.mul_(gain[:, None])
            layer.bias.mul_(gain)
        for parameter in (self.qkv.weight, self.qkv.bias):
            parameter.chunk(3)[0].mul_(block.attn.scale)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform tokens (1, count, channels)."""
        head_channels = quantisation.HEAD_CHANNELS
        parts = self.qkv(self.norm1(tokens)).split(self.head_count * head_channels, dim=2)
        query, key, value = (part.reshape(1, -1, self.head_count, head_channels) for part in parts)
        out = self.attention(query.transpose(1, 2), key.permute(0, 2, 3, 1), value.transpose(1, 2))
        tokens = tokens + self.projection(out.transpose(1, 2).flatten(2))
        return cast(Tensor, tokens + self.mlp(self.norm2(tokens)))

    def equalise_ranges(self, extremes: dict[nn.Module, Tensor]) -> None:
        """Give the channels of each quantised tensor similar ranges, with unchanged outputs."""
        query, key, value = zip(self.qkv.weight.chunk(3), self.qkv.bias.chunk(3), strict=True)
        queries, keys, values = extremes[self.qkv].chunk(3, dim=2)
        # Attention is invariant to a shift of all keys.
        centre, span = quantisation.compute_channel_ranges(keys)
        scale = (span / queries.abs().amax(dim=1).mean(dim=0).clamp(min=1e-3)).sqrt()
        quantisation.rescale_outputs(*key, centre, scale)
        quantisation.rescale_outputs(*query, torch.zeros(()), 1 / scale)
        quantisation.smooth_channels(*value, self.projection, values)
        for norm, next_layer in ((self.norm1, self.qkv), (self.norm2, self.mlp.fc1)):
            quantisation.smooth_channels(norm.weight, norm.bias, next_layer, extremes[norm])


class Dinov2Encoder(nn.Module):
    """DINOv2 with the weights in `weights_path`, or else those on the Hugging Face hub."""

    def __init__(self, weights_path: str | Path | None) -> None:
        super().__init__()
        overlay = {"file": str(weights_path)} if weights_path else None
        try:
            vit: Any = timm.create_model(ARCHITECTURE, True, pretrained_cfg_overlay=overlay)
        except Exception as error:  # the hub client and the file loaders raise many types
            remedy = "give its model.safetensors with --backbone-weights"
            raise ModelError(f"cannot load timm/{ARCHITECTURE} ({error}); {remedy}") from error
        vit.eval().requires_grad_(False)
        self.embedding, self.norm = vit.patch_embed.proj, vit.norm
        self.blocks = nn.ModuleList(map(Dinov2Block, vit.blocks))
        mean, deviation = (torch.tensor(vit.pretrained_cfg[name]) * 255 for name in ("mean", "std"))
        self.embedding.weight /= deviation[:, None, None]
        self.embedding.bias -= (self.embedding.weight * mean[:, None, None]).sum(dim=(1, 2, 3))
        self.class_token = nn.Buffer(vit.cls_token + vit.pos_embed[:, :1])
        positions = vit.pos_embed[:, 1:].unflatten(1, vit.patch_embed.grid_size)
        self.positions = nn.Buffer(positions.permute(0, 3, 1, 2).contiguous())

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 (1, height, width, 3) to patches (1, rows, columns, C) and a summary (1, C)."""
        grid = self.embedding(pixels.permute(0, 3, 1, 2).float())
        rows, columns = grid.shape[2:]
        grid = grid + functional.interpolate(self.positions, (rows, columns), mode="bilinear")
        tokens = torch.cat([self.class_token, grid.flatten(2).transpose(1, 2)], dim=1)
        outputs = []
        for depth, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if depth in OUTPUT_DEPTHS:
                outputs.append(self.norm(tokens))
        features = torch.cat(outputs, dim=2)
        return features[:, 1:].reshape(1, rows, columns, -1), features[:, 0]

    def prepare_quantisation(self, images: Sequence[Tensor]) -> None:
        """Equalise the channel ranges that occur on `images`, and enable integer attention."""
        extremes = defaultdict(list)

        def record_extremes(layer: nn.Module, _: object, output: Tensor) -> None:
            extremes[layer].append(torch.stack(output[0].aminmax(dim=0)))

        blocks = cast(Sequence[Dinov2Block], self.blocks)
        layers = [layer for block in blocks for layer in (block.norm1, block.qkv, block.norm2)]
        hooks = [layer.register_forward_hook(record_extremes) for layer in layers]
        for pixels in images:
            self(pixels)
        for hook in hooks:
            hook.remove()
        for block in blocks:
            block.equalise_ranges({layer: torch.stack(rows) for layer, rows in extremes.items()})
            block.attention = quantisation.IntegerAttention.apply


def build_encoder(images: Sequence[Array], weights_path: str | Path | None = None) -> bytes:
    """Return the quantised graph. `images`, uint8 (height, width, 3), calibrate and check it."""
    encoder, quantise = Dinov2Encoder(weights_path), quantisation.quantise_graph
    encoder.prepare_quantisation([torch.tensor(pixels[None]) for pixels in images])
    return export_encoder(encoder, images[0], transform_graph=quantise, half_precision=True)
