"""The photo quality network: fixed statistics of 16-pixel cells, and a small classifier."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

CELL_SIDE = 16
FEATURE_COUNT = 27
WIDTH = 32


class CellStatistics(nn.Module):
    """Colour, clipping and edge energy for each cell, and the cell's weight as part of a leaf."""

    def __init__(self) -> None:
        super().__init__()
        # Second differences in four directions, since motion blurs only one.
        kernels = torch.zeros(4, 1, 3, 3)
        for kernel, (row, column) in zip(kernels, [(1, 0), (0, 1), (0, 0), (0, 2)], strict=True):
            kernel[0, row, column] = kernel[0, 2 - row, 2 - column] = 1
            kernel[0, 1, 1] = -2
        self.kernels = nn.Buffer(kernels)

    def forward(self, pixels: Tensor, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return features (cells, FEATURE_COUNT) and weights (cells, 1).

        `pixels` is uint8 (height, width, 3); `boxes` is (n, 4), in fractions of the frame.
        """
        planes = pixels.permute(2, 0, 1)[None].float()
        colours = planes[:, :, 1::4, 1::4]
        means = functional.avg_pool2d(colours, CELL_SIDE // 4)
        clipped = (colours.amax(dim=1, keepdim=True) - 240).relu() / 15
        features = [
            means / 255,
            torch.log(means + 4),
            functional.max_pool2d(colours, CELL_SIDE // 4) / 255,
            functional.max_pool2d(-colours, CELL_SIDE // 4) / 255,
            functional.avg_pool2d(clipped, CELL_SIDE // 4),
        ]
        grey = planes.sum(dim=1, keepdim=True)
        for scale in (1, 2, 4):
            grey = functional.avg_pool2d(grey, 2) if scale > 1 else grey
            edges = functional.conv2d(grey, self.kernels, stride=2, padding=1).abs()
            side = CELL_SIDE // (2 * scale)
            features.append(torch.log(functional.avg_pool2d(edges, side) + 1))
            if scale < 4:
                peaks = functional.max_pool2d(edges, side).mean(dim=1, keepdim=True)
                features.append(torch.log(peaks + 1))
        # The first row and column of cells include the zero padding's edge.
        rows, columns = pixels.shape[0] // CELL_SIDE, pixels.shape[1] // CELL_SIDE
        grid = torch.cat([feature[0, :, 1:rows, 1:columns] for feature in features])
        vertical = _compute_axis_weights(rows, boxes[:, 1:2], boxes[:, 3:4]) * scores[:, None]
        horizontal = _compute_axis_weights(columns, boxes[:, 0:1], boxes[:, 2:3])
        weights = (vertical[:, :, None] * horizontal[:, None]).amax(dim=0).reshape(-1, 1) + 1e-6
        return grid.flatten(1).T, weights / weights.max()


def _compute_axis_weights(cell_count: int, start: Tensor, end: Tensor) -> Tensor:
    centres = (torch.arange(1, cell_count).float() + 0.5) / cell_count
    offsets = (2 * centres - start - end) / (end - start).clamp(min=0.1)
    return torch.exp(-1.5 * offsets * offsets)


class QualityClassifier(nn.Module):
    """A classifier of cell statistics; `features` (n, FEATURE_COUNT) set the input's scale."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.mean = nn.Buffer(features.mean(0))
        self.deviation = nn.Buffer(features.std(0).clamp(min=1e-3))  # 0 if no pixel is clipped
        input_layer, hidden_layer = nn.Linear(FEATURE_COUNT, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.cell_layers = nn.Sequential(input_layer, nn.ReLU(), hidden_layer, nn.ReLU())
        self.photo_layers = nn.Sequential(nn.Linear(3 * WIDTH, 64), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, features: Tensor, weights: Tensor) -> Tensor:
        """Map features (batch, cells, FEATURE_COUNT) and cell weights to logits (batch, 4)."""
        cells = self.cell_layers((features - self.mean) / self.deviation)
        # The leaf matters, but only its surroundings tell a purple leaf from purple light.
        regions = torch.cat([weights, weights**4, 1.01 - weights], dim=2).transpose(1, 2)
        pooled = regions / regions.sum(dim=2, keepdim=True) @ cells
        return cast(Tensor, self.photo_layers(pooled.flatten(1)))


class QualityNetwork(nn.Module):
    """The exported network: cell statistics, the classifier and its thresholds."""

    def __init__(self, classifier: QualityClassifier, thresholds: Tensor) -> None:
        super().__init__()
        self.statistics, self.classifier = CellStatistics(), classifier
        self.thresholds = nn.Buffer(thresholds)

    def forward(self, pixels: Tensor, boxes: Tensor, scores: Tensor) -> tuple[Tensor]:
        """Return margins (4,), which are positive for the issues that the photo has."""
        features, weights = self.statistics(pixels, boxes, scores)
        return (self.classifier(features[None], weights[None])[0] - self.thresholds,)
