"""Faster R-CNN (Ren et al. 2015), and its variants with a feature pyramid and with TDM."""

import torch
from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection import anchor_utils, faster_rcnn, image_list

from leafscope.baselines.architectures import torchvision_detector as shared
from leafscope.baselines.architectures.torchvision_detector import Neck, create_conv_relu
from leafscope.baselines.backbone import BaselineBackbone
from leafscope.baselines.network import NetworkOptions, decode_softmax_logits, force_float32_outputs

ASPECT_RATIOS = (0.5, 1.0, 2.0)


class FasterRcnn(shared.TorchvisionDetector):
    """Every variant has RoIAlign and a head of two dense layers; only the neck differs."""

    def __init__(self, options: NetworkOptions) -> None:
        config, neck = options.config, self._create_neck(options)
        super().__init__(options, neck)
        sizes = [[5.6 * stride, 8.0 * stride] for stride in neck.strides]
        if len(neck.strides) == 1:
            sizes = [[config.side * fraction for fraction in (0.1, 0.2, 0.4, 0.8)]]
        pooled_levels = [str(level) for level, stride in enumerate(neck.strides) if stride <= 32]
        hidden, proposal_count = max(config.hidden, 32), max(128, 4 * config.regions)
        self.detector = faster_rcnn.FasterRCNN(
            neck,
            min_size=self.side,
            max_size=self.side,
            rpn_anchor_generator=anchor_utils.AnchorGenerator(sizes, [ASPECT_RATIOS] * len(sizes)),
            rpn_pre_nms_top_n_train=max(proposal_count, 2000 // len(sizes)),
            rpn_post_nms_top_n_train=proposal_count,
            rpn_post_nms_top_n_test=min(proposal_count, 300),
            box_roi_pool=ops.MultiScaleRoIAlign(pooled_levels, config.region_side, 2),
            box_head=faster_rcnn.TwoMLPHead(neck.out_channels * config.region_side**2, hidden),
            box_predictor=faster_rcnn.FastRCNNPredictor(hidden, 1 + len(options.labels)),
            box_batch_size_per_image=config.regions,
            **shared.NO_NORMALISATION,
        )
        force_float32_outputs(self.detector.rpn.head, self.detector.roi_heads.box_predictor)

    def _create_neck(self, options: NetworkOptions) -> Neck:
        return Neck(options.create_backbone(16))

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return a box, a score and label probabilities for every proposal."""
        images, heads = self.normaliser(pixels), self.detector.roi_heads
        levels = self.detector.backbone(images)
        sizes = [(torch.tensor(self.side), torch.tensor(self.side))]  # tracing needs tensors
        proposals, _ = self.detector.rpn(image_list.ImageList(images, sizes), levels)
        pooled = heads.box_roi_pool(levels, proposals, [(self.side, self.side)])
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        scores, probabilities = decode_softmax_logits(logits)
        # Each class regresses its own box; return their probability-weighted mean.
        boxes = heads.box_coder.decode_single(offsets, proposals[0]).reshape(-1, logits.shape[1], 4)
        return (boxes[:, 1:] * probabilities[:, :, None]).sum(dim=1), scores, probabilities


class FasterRcnnFpn(FasterRcnn):
    """Faster R-CNN on a feature pyramid."""

    def _create_neck(self, options: NetworkOptions) -> Neck:
        backbone = _create_multiscale_backbone(options)
        extra = ops.feature_pyramid_network.LastLevelMaxPool()
        return shared.PyramidNeck(backbone, options.config.width, extra, 1)


class FasterRcnnTdm(FasterRcnn):
    """Faster R-CNN with top-down modulation."""

    def _create_neck(self, options: NetworkOptions) -> Neck:
        return TopDownModulationNeck(_create_multiscale_backbone(options), options.config.width)


def _create_multiscale_backbone(options: NetworkOptions) -> BaselineBackbone:
    return options.create_backbone(*(s for s in (4, 8, 16, 32) if s >= options.config.finest))


class TopDownModulationNeck(Neck):
    """Top-down modulation (Shrivastava et al. 2016). Unlike a pyramid it concatenates maps.

    At each level a lateral module reads the backbone, and a top-down module merges the result with
    the coarser level. The output module is a 1 x 1 convolution.
    """

    def __init__(self, backbone: BaselineBackbone, width: int) -> None:
        super().__init__(backbone)
        coarsest_channels, *finer_channels = reversed(backbone.channels)
        self.top = create_conv_relu(coarsest_channels, width, 3)
        self.laterals = nn.ModuleList(create_conv_relu(count, width, 3) for count in finer_channels)
        merges = [create_conv_relu(2 * width, width, 3) for _ in finer_channels[1:]]
        self.merges = nn.ModuleList([*merges, create_conv_relu(2 * width, 2 * width, 1)])
        self.out_channels, self.strides = 2 * width, backbone.strides[:1]

    def combine_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """Return only the finest merged map."""
        merged = self.top(maps[-1])
        for features, lateral, merge in zip(maps[-2::-1], self.laterals, self.merges, strict=True):
            upsampled = nn.functional.interpolate(merged, scale_factor=2.0)
            merged = merge(torch.cat([upsampled, lateral(features)], dim=1))
        return [merged]
