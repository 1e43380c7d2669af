"""The leaf detector: an anchor-free detector on the encoder's feature grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from leafscope.training.onnx_export import export_onnx

WIDTH = 128
FINE_WIDTH = 48
POINTS_PER_LEAF = 12
GRID_AXES = {"patches": {1: "rows", 2: "columns"}}


class DilatedResidualBlock(nn.Module):
    """A pre-activation residual block with one dilated convolution."""

    stored_names = {"convolution": "spread"}

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, grid: Tensor) -> Tensor:
        """Transform `grid` (batch, rows, columns, width)."""
        residual: Tensor = self.convolution(functional.gelu(self.norm(grid)).permute(0, 3, 1, 2))
        return grid + residual.permute(0, 2, 3, 1)


class LeafDetector(nn.Module):
    """Predicts a box, in grid cells, and a leaf score at each of four points in every cell."""

    stored_names = {"stem": "reduce", "position": "place", "expansion": "split", "head": "predict"}

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = nn.Linear(channels, WIDTH)
        self.position = nn.Linear(4, WIDTH)
        self.blocks = nn.Sequential(*(DilatedResidualBlock(WIDTH, rate) for rate in (1, 2, 4, 1)))
        self.context = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.expansion = nn.Linear(WIDTH, 4 * FINE_WIDTH)
        self.head = nn.Conv2d(FINE_WIDTH, 5, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 1, 1, 1, 1]))

    def propose_boxes(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return points (p, 2), boxes (batch, p, 4) and logits (batch, p)."""
        batch, rows, columns, channels = patches.shape
        centres = compute_cell_centres(rows, columns, patches.device)
        # The position is encoded as distances to the frame, because it cuts off many leaves.
        edge_distances = torch.cat([centres, centres[-1, -1] + 0.5 - centres], dim=2).log()
        if self.training:
            patches = patches * functional.dropout(patches.new_ones(batch, 1, 1, channels), 0.2)
        grid = functional.dropout(self.stem(patches), 0.1, self.training)
        grid = grid + self.position(edge_distances)
        grid = self.blocks(grid + self.context(grid.mean(dim=(1, 2), keepdim=True)))
        fine = functional.pixel_shuffle(self.expansion(self.norm(grid)).permute(0, 3, 1, 2), 2)
        outputs = self.head(functional.gelu(fine)).flatten(2).transpose(1, 2)
        points = compute_cell_centres(2 * rows, 2 * columns, patches.device).reshape(-1, 2) / 2
        offsets = outputs[..., 1:].clamp(max=5).exp()
        xyxy = torch.cat([points - offsets[..., :2], points + offsets[..., 2:]], dim=2)
        return points, xyxy, outputs[..., 0]

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Map patches (batch, rows, columns, C) to boxes (batch, p, 4) and scores (batch, p)."""
        _, xyxy, logits = self.propose_boxes(patches)
        return xyxy, logits.sigmoid()

    def compute_loss(self, patches: Tensor, true_xyxy: Tensor) -> Tensor:
        """Return the loss for `true_xyxy` (batch, leaves, 4), padded with boxes of zero area."""
        points, xyxy, logits = self.propose_boxes(patches)
        boxes, scores = _assign_targets(points, xyxy.detach(), logits.detach().sigmoid(), true_xyxy)
        positive = scores > 0
        box_losses: Tensor = generalized_box_iou_loss(xyxy[positive], boxes[positive])
        score_loss = functional.binary_cross_entropy_with_logits(logits, scores, reduction="sum")
        total = score_loss + 4 * (box_losses * scores[positive]).sum()
        return total / scores.sum().clamp(min=len(patches) * 4)


def export_detector(detector: LeafDetector, patches: Tensor) -> bytes:
    """Return the ONNX graph, traced on `patches` (1, rows, columns, C)."""
    inputs = {"patches": patches}
    return export_onnx(detector, inputs, ["boxes", "scores"], GRID_AXES, half_precision=True)


def compute_cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return the x and y of every cell's centre, (rows, columns, 2)."""
    ranges = torch.arange(rows, device=device), torch.arange(columns, device=device)
    y, x = torch.meshgrid(*ranges, indexing="ij")
    return torch.stack([x, y], dim=2).float() + 0.5


def _assign_targets(
    points: Tensor, xyxy: Tensor, scores: Tensor, true_xyxy: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each point's target box and score, by task-aligned assignment (Feng et al. 2021)."""
    true, predicted = true_xyxy[:, :, None], xyxy[:, None]
    is_inside = ((points > true[..., :2]) & (points < true[..., 2:])).all(dim=3)
    sides = true[..., 2:].minimum(predicted[..., 2:]) - true[..., :2].maximum(predicted[..., :2])
    intersection = sides.clamp(min=0).prod(dim=3)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(dim=3) for boxes in (true, predicted)]
    iou = intersection / (areas[0] + areas[1] - intersection) * is_inside
    alignment = scores[:, None].sqrt() * iou**4
    top_values = alignment.topk(min(POINTS_PER_LEAF, len(points)), dim=2).values
    alignment = alignment * (alignment >= top_values[..., -1:])
    targets = alignment / top_values[..., :1].clamp(min=1e-12) * iou.amax(dim=2, keepdim=True)
    targets, leaf_indices = targets.max(dim=1)
    return true_xyxy.gather(1, leaf_indices[..., None].expand(-1, -1, 4)), targets
