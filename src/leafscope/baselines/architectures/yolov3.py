"""YOLOv3 (Redmon and Farhadi 2018): three scales, three anchors each, and logistic classes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, box_iou

from leafscope.baselines import network
from leafscope.baselines.backbone import InputNormaliser
from leafscope.baselines.network import create_darknet_block
from leafscope.core.types import Array
from leafscope.diagnosis.training.detector import compute_cell_centres

STRIDES = (8, 16, 32)
ANCHOR_COUNT = 3  # per scale
IGNORE_IOU = 0.5  # an unassigned prediction with a higher IoU is not a negative

_sum_logistic_loss = partial(functional.binary_cross_entropy_with_logits, reduction="sum")


class YoloV3(network.BaselineNetwork):
    """Each prior predicts x, y, width, height, objectness, and a logit for each label."""

    def __init__(self, options: network.NetworkOptions) -> None:
        super().__init__(options)
        self.backbone = options.create_backbone(*STRIDES)
        self.normaliser = InputNormaliser(self.backbone.body)
        self._label_count = count = len(options.labels)
        self.necks, self.heads, self.laterals = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, channels in enumerate(reversed(self.backbone.channels)):
            width = options.config.width >> level
            bottleneck = [(width, 2 * width, 3), (2 * width, width, 1)]
            blocks = [create_darknet_block(*shape) for shape in bottleneck * 2]
            projection = create_darknet_block(channels + width * bool(level), width, 1)
            self.necks.append(nn.Sequential(projection, *blocks))
            output = nn.Conv2d(2 * width, ANCHOR_COUNT * (5 + count), 1)
            # Initial logits: few anchors contain a leaf, and a leaf has one of many labels.
            biases = [0, 0, 0, 0, -5, *[-float(np.log(count))] * count]
            output.bias = nn.Parameter(torch.tensor(biases * ANCHOR_COUNT))
            self.heads.append(nn.Sequential(create_darknet_block(width, 2 * width), output))
            if level:
                self.laterals.append(create_darknet_block(2 * width, width, 1))
        self.anchors = nn.Buffer(torch.tensor(_fit_anchors(options.box_sizes) * self.side).float())
        self.priors = nn.Buffer(self._create_priors())

    def forward(self, batch: network.BaselineBatch) -> Tensor:
        """Return the mean loss per image."""
        images = zip(self._compute_raw(batch.pixels), batch.boxes, batch.labels, strict=True)
        return torch.stack([self._compute_loss(*image) for image in images]).mean()

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return a box, a score and label probabilities for every prior."""
        raw = self._compute_raw(pixels)[0]
        label_scores, probabilities = network.decode_sigmoid_logits(raw[:, 5:])
        return self._decode_boxes(raw), raw[:, 4].sigmoid() * label_scores, probabilities

    def _compute_raw(self, pixels: Tensor) -> Tensor:
        """Return (n, priors, 5 + labels), ordered by scale (finest first), row, column, anchor."""
        outputs: list[Tensor] = []
        merged, maps = None, self.backbone.compute_aligned_maps(self.normaliser(pixels))
        for level, features in enumerate(reversed(maps)):
            if merged is not None:
                coarser = functional.interpolate(self.laterals[level - 1](merged), scale_factor=2.0)
                features = torch.cat([coarser, features], dim=1)
            merged = self.necks[level](features)
            raw = self.heads[level](merged).permute(0, 2, 3, 1)
            outputs.insert(0, raw.reshape(len(pixels), -1, 5 + self._label_count))
        return torch.cat(outputs, dim=1).float()

    def _create_priors(self) -> Tensor:
        """Return (priors, 5): the cell's column and row, the stride, and the anchor's size."""
        priors = []
        for stride, anchors in zip(STRIDES, self.anchors.view(-1, ANCHOR_COUNT, 2), strict=True):
            grid_side = self.side // stride
            corners = compute_cell_centres(grid_side, grid_side, anchors.device).view(-1, 2) - 0.5
            cells = functional.pad(corners, (0, 1), value=stride).repeat_interleave(ANCHOR_COUNT, 0)
            priors.append(torch.cat([cells, anchors.repeat(grid_side**2, 1)], dim=1))
        return torch.cat(priors)

    def _decode_boxes(self, raw: Tensor) -> Tensor:
        centres = (raw[:, :2].sigmoid() + self.priors[:, :2]) * self.priors[:, 2:3]
        half_sizes = raw[:, 2:4].clamp(max=4).exp() * self.priors[:, 3:] / 2
        return torch.cat([centres - half_sizes, centres + half_sizes], dim=1)

    def _assign_priors(self, centres: Tensor, sizes: Tensor) -> Tensor:
        """Return each true box's prior index: the best-fitting anchor in its centre's cell."""
        overlap = sizes[:, None].minimum(self.anchors).prod(dim=2)
        anchor = (overlap / (sizes.prod(1)[:, None] + self.anchors.prod(1) - overlap)).argmax(dim=1)
        grids, level = self.side // anchor.new_tensor(STRIDES), anchor // ANCHOR_COUNT
        x, y = (centres / self.side * grids[level, None]).long().minimum(grids[level, None] - 1).T
        cell: Tensor = ((grids**2).cumsum(0) - grids**2)[level] + y * grids[level] + x
        return cell * ANCHOR_COUNT + anchor % ANCHOR_COUNT

    def _compute_loss(self, raw: Tensor, true_xyxy: Tensor, labels: Tensor) -> Tensor:
        centres, sizes = box_convert(true_xyxy, "xyxy", "cxcywh").split(2, dim=1)
        indices = self._assign_priors(centres, sizes)
        assigned, priors = raw[indices], self.priors[indices]
        box_weights = 2 - sizes.prod(dim=1, keepdim=True) / self.side**2  # higher for small boxes
        offsets, log_sizes = centres / priors[:, 2:3] - priors[:, :2], (sizes / priors[:, 3:]).log()
        centre_loss = _sum_logistic_loss(assigned[:, :2], offsets, box_weights)
        size_loss: Tensor = (box_weights * (assigned[:, 2:4] - log_sizes) ** 2).sum() / 2
        one_hot_labels = functional.one_hot(labels, self._label_count).float()
        label_loss = _sum_logistic_loss(assigned[:, 5:], one_hot_labels)
        is_assigned = torch.zeros_like(raw[:, 4]).index_fill(0, indices, 1)
        is_ignored = (box_iou(self._decode_boxes(raw.detach()), true_xyxy) > IGNORE_IOU).any(dim=1)
        object_loss = _sum_logistic_loss(raw[:, 4], is_assigned, is_assigned.maximum(~is_ignored))
        return centre_loss + size_loss + label_loss + object_loss


def _fit_anchors(box_sizes: Sequence[Array]) -> Array:
    """Return (9, 2), smallest first: k-means on box sizes, jittered as by the augmentation."""
    rng = np.random.default_rng(0)
    log_sizes = np.log(rng.choice(np.array(box_sizes), 2000)) + rng.normal(0, 0.1, (2000, 2))
    centres = KMeans(ANCHOR_COUNT * len(STRIDES), random_state=0).fit(log_sizes).cluster_centers_
    return np.asarray(np.exp(centres[centres.sum(axis=1).argsort()]))
