"""SSD (Liu et al. 2016), on a ResNet's feature maps as in Fu et al. 2017."""

from itertools import pairwise

from torch import Tensor, nn
from torchvision.models.detection import anchor_utils, ssd

from leafscope.baselines.architectures import torchvision_detector as shared
from leafscope.baselines.architectures.torchvision_detector import create_conv_relu
from leafscope.baselines.network import NetworkOptions, force_float32_outputs


class SsdNeck(shared.Neck):
    """Appends ever coarser feature maps to the backbone's, down to a side of one or two cells."""

    def __init__(self, options: NetworkOptions) -> None:
        super().__init__(backbone := options.create_backbone(8, 16, 32))
        width, count = options.config.width, max(1, (options.config.side // 32).bit_length() - 1)
        channels = [backbone.channels[-1], *[2 * width] * count]
        self.extra_layers = nn.ModuleList(
            nn.Sequential(create_conv_relu(a, width, 1), create_conv_relu(width, b, 3, stride=2))
            for a, b in pairwise(channels)
        )
        self.out_channels = [*backbone.channels, *channels[1:]]
        self.strides = (*backbone.strides, *(64 << level for level in range(count)))

    def combine_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """Return the backbone's maps and the additional ones."""
        for layer in self.extra_layers:
            maps.append(layer(maps[-1]))
        return maps


class Ssd(shared.TorchvisionDetector):
    """The single-shot detector, with a softmax over the background and the labels."""

    def __init__(self, options: NetworkOptions) -> None:
        super().__init__(options, neck := SsdNeck(options))
        aspect_ratios = [[2], *[[2, 3]] * (len(neck.strides) - 1)]
        anchors = anchor_utils.DefaultBoxGenerator(aspect_ratios, min_ratio=0.1, max_ratio=0.9)
        size, class_count = (self.side, self.side), 1 + len(options.labels)
        self.detector = ssd.SSD(neck, anchors, size, class_count, **shared.NO_NORMALISATION)
        force_float32_outputs(self.detector.head)
