"""A pretrained image classifier with a new last layer. All of its layers are fine-tuned."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from leafscope.baselines.backbone import InputNormaliser, create_backbone_model
from leafscope.baselines.network import BaselineBatch, BaselineNetwork, NetworkOptions


class BaselineClassifier(BaselineNetwork):
    """AlexNet or any timm model. `synth explain` reads its weights by their stored names."""

    output_names = ("probabilities",)
    stored_names = {"normaliser": "normalise"}

    def __init__(self, options: NetworkOptions) -> None:
        super().__init__(options)
        name, label_count = options.config.backbone, len(options.labels)
        timm_options: dict[str, Any] = {"num_classes": label_count}
        pretrained_config = timm.models.get_pretrained_cfg(name.split(".")[0])
        if pretrained_config and pretrained_config.fixed_input_size:
            timm_options["img_size"] = self.side
        self.body = create_backbone_model(name, options.weights, **timm_options)
        # Dense layers need a feature map of fixed size, and ONNX has no adaptive pooling.
        if name == "alexnet":
            self.body.avgpool = nn.Upsample((6, 6), mode="bilinear")
            self.body.classifier[-1] = nn.Linear(4096, label_count)
        elif name.startswith("vgg"):
            self.body.features.append(nn.Upsample((7, 7), mode="bilinear"))
        self.normaliser = InputNormaliser(self.body)

    def forward(self, batch: BaselineBatch) -> Tensor:
        """Return the cross-entropy loss."""
        logits = self.body(self.normaliser(batch.pixels))
        return nn.functional.cross_entropy(logits.float(), torch.cat(batch.labels))

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the label probabilities."""
        return (self.body(self.normaliser(pixels)).softmax(dim=1),)
