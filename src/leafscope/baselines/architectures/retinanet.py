"""RetinaNet (Lin et al. 2017)."""

from torchvision.models import detection
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from leafscope.baselines.architectures import torchvision_detector as shared
from leafscope.baselines.network import NetworkOptions, force_float32_outputs


class RetinaNet(shared.TorchvisionDetector):
    """A feature pyramid with a focal loss, and an independent logit for each label."""

    label_offset = 0

    def __init__(self, options: NetworkOptions) -> None:
        width, backbone = options.config.width, options.create_backbone(8, 16, 32)
        neck = shared.PyramidNeck(backbone, width, LastLevelP6P7(width, width), 2)
        super().__init__(options, neck)
        resizing = {"min_size": self.side, "max_size": self.side} | shared.NO_NORMALISATION
        self.detector = detection.RetinaNet(neck, len(options.labels), **resizing)
        force_float32_outputs(self.detector.head)
