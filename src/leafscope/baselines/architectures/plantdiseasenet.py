"""PlantDiseaseNet (Arsenovic et al. 2019): detect leaves by species, then classify each one.

These details are our choice, since the paper omits them. PDNet-1 has YOLO v1's head, four
convolutions and two dense layers, with batch norm. RoI pooling reads the backbone at stride 16.
PDNet-2 has the layout of ResNet-34 with a 3 x 3 first layer, and trains on the true boxes and on
PDNet-1's boxes that match them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet34
from torchvision.ops import box_convert, box_iou, roi_pool

from leafscope.baselines import network
from leafscope.baselines.backbone import InputNormaliser, resize_feature_map
from leafscope.diagnosis.training.detector import compute_cell_centres
from leafscope.inference.model_directory import CLASSIFIER_FILE
from leafscope.knowledge.labels import get_crop
from leafscope.training.onnx_export import export_onnx

GRID_SIDE, BOXES_PER_CELL = 8, 2
COORDINATE_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 0.5  # YOLO's lambda_coord and lambda_noobj
MIN_MATCH_IOU = 0.5


class PdNet1(nn.Module):
    """The detector. Each cell predicts two of (x, y, sqrt(w), sqrt(h), confidence), and species.

    If `hidden` is 0, a 1 x 1 convolution replaces the dense layers; it needs far fewer photos.
    """

    def __init__(self, channels: int, width: int, hidden: int, species_count: int) -> None:
        super().__init__()
        self._cell_width = 5 * BOXES_PER_CELL + species_count
        blocks = (network.create_darknet_block(n, width) for n in (channels, width, width, width))
        self.body = nn.Sequential(*blocks)
        output = nn.Linear(hidden or width, self._cell_width * (GRID_SIDE**2 if hidden else 1))
        nn.init.normal_(output.weight, std=1e-3)
        biases = [0.5, 0.5, 0.45, 0.45, 0, 0.5, 0.5, 0.75, 0.75, 0]
        biases += [1 / species_count] * species_count
        output.bias = nn.Parameter(torch.tensor(biases).repeat(GRID_SIDE**2 if hidden else 1))
        self.head = nn.Sequential(output)
        if hidden:
            dense = nn.Linear(width * GRID_SIDE**2, hidden)
            self.head = nn.Sequential(nn.Flatten(), dense, nn.LeakyReLU(0.1), nn.Dropout(), output)
        centres = compute_cell_centres(GRID_SIDE, GRID_SIDE, torch.device("cpu"))
        self.cell_corners = nn.Buffer(centres.view(-1, 1, 2) - 0.5)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return raw boxes (n, cells, 2, 5) and species scores (n, cells, species)."""
        raw = self.head(self.body(resize_feature_map(features, GRID_SIDE)).permute(0, 2, 3, 1))
        raw = raw.float().reshape(-1, GRID_SIDE**2, self._cell_width)
        boxes, species = raw[..., : 5 * BOXES_PER_CELL], raw[..., 5 * BOXES_PER_CELL :]
        return boxes.reshape(-1, GRID_SIDE**2, BOXES_PER_CELL, 5), species

    def decode_boxes(self, raw: Tensor) -> Tensor:
        """Convert one image's raw boxes (cells, 2, 5) to xyxy (cells * 2, 4) from 0 to 1."""
        centres, half_sizes = (raw[..., :2] + self.cell_corners) / GRID_SIDE, raw[..., 2:4] ** 2 / 2
        return torch.cat([centres - half_sizes, centres + half_sizes], dim=2).flatten(0, 1)

    def compute_loss(self, raw: Tensor, species: Tensor, xyxy: Tensor, labels: Tensor) -> Tensor:
        """Return YOLO's sum of squares for one image, whose true species are `labels`.

        A cell is assigned only the largest of the true boxes `xyxy` that are centred in it.
        """
        centres, sizes = box_convert(xyxy, "xyxy", "cxcywh").split(2, dim=1)
        positions = (centres * GRID_SIDE).long().clamp(max=GRID_SIDE - 1)
        cell_indices = (positions[:, 1] * GRID_SIDE + positions[:, 0]).tolist()
        by_cell = {cell_indices[leaf]: leaf for leaf in sizes.prod(dim=1).argsort().tolist()}
        cells, leaves = labels.new_tensor([*by_cell]), labels.new_tensor([*by_cell.values()])
        ious = box_iou(self.decode_boxes(raw.detach()), xyxy).unflatten(0, (-1, BOXES_PER_CELL))
        best_iou, best_box = ious[cells, :, leaves].max(dim=1)
        assigned = raw[cells, best_box]
        targets = torch.cat([centres * GRID_SIDE - positions, sizes.sqrt()], dim=1)[leaves]
        no_object_loss = raw[..., 4].square().sum() - assigned[:, 4].square().sum()
        one_hot_species = functional.one_hot(labels[leaves], species.shape[1])
        loss: Tensor = COORDINATE_WEIGHT * (assigned[:, :4] - targets).square().sum()
        loss = loss + (assigned[:, 4] - best_iou).square().sum() + NO_OBJECT_WEIGHT * no_object_loss
        return loss + (species[cells] - one_hot_species).square().sum()


class PlantDiseaseNet(network.BaselineNetwork):
    """Both stages on one backbone. PDNet-2 is exported as a second graph that reads `features`."""

    output_names = ("boxes", "scores", "features")

    def __init__(self, options: network.NetworkOptions) -> None:
        super().__init__(options)
        config, crops = options.config, [get_crop(label) for label in options.labels]
        species = sorted(set(crops))
        self.backbone = options.create_backbone(16, 32)
        self.normaliser = InputNormaliser(self.backbone.body)
        self.pdnet1 = PdNet1(self.backbone.channels[1], config.width, config.hidden, len(species))
        # 34 layers: one convolution, sixteen residual blocks of two, and one dense layer.
        self.pdnet2 = resnet34(num_classes=len(options.labels), zero_init_residual=True)
        self.pdnet2.conv1 = nn.Conv2d(self.backbone.channels[0], 64, 3, 1, 1, bias=False)
        self.pdnet2.maxpool = nn.Identity()
        self.species_indices = nn.Buffer(torch.tensor([species.index(crop) for crop in crops]))
        self._max_regions, self._region_side = config.regions, config.region_side

    def list_second_stage_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of PDNet-2."""
        return list(self.pdnet2.parameters())

    def forward(self, batch: network.BaselineBatch) -> Tensor:
        """Return the sum of both stages' losses."""
        features, coarse_features = self.backbone(self.normaliser(batch.pixels))
        losses, regions, region_labels = [], [], []
        images = zip(*self.pdnet1(coarse_features), batch.boxes, batch.labels, strict=True)
        for index, (raw, species, xyxy, labels) in enumerate(images):
            true_species = self.species_indices[labels]
            losses.append(self.pdnet1.compute_loss(raw, species, xyxy / self.side, true_species))
            predicted_xyxy = self.pdnet1.decode_boxes(raw.detach()) * self.side
            best_iou, best_box = box_iou(xyxy, predicted_xyxy).max(dim=1)
            is_matched = best_iou >= MIN_MATCH_IOU
            candidates = torch.cat([xyxy, predicted_xyxy[best_box[is_matched]]])
            selected = torch.randperm(len(candidates))[: self._max_regions]
            regions.append(functional.pad(candidates[selected], (1, 0), value=index))
            region_labels.append(torch.cat([labels, labels[is_matched]])[selected])
        loss, targets = torch.stack(losses).mean(), torch.cat(region_labels)
        if len(targets) < 2:  # batch norm needs two examples
            return loss
        logits = self._compute_logits(features, torch.cat(regions))
        return loss + functional.cross_entropy(logits, targets)

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return PDNet-1's boxes and scores, and the feature map that PDNet-2 reads."""
        features, coarse_features = self.backbone(self.normaliser(pixels))
        raw, species = self.pdnet1(coarse_features)
        scores = raw[0, ..., 4].clamp(0, 1) * species[0].amax(dim=1, keepdim=True).clamp(0, 1)
        return self.pdnet1.decode_boxes(raw[0]) * self.side, scores.flatten(), features

    def classify_boxes(self, features: Tensor, xyxy: Tensor) -> tuple[Tensor]:
        """Return PDNet-2's label probabilities for boxes in one image."""
        regions = torch.cat([xyxy[:, :1] * 0, xyxy], dim=1)
        return (self._compute_logits(features, regions).softmax(dim=1),)

    def export_graphs(self, pixels: Tensor) -> dict[str, bytes]:
        """Return the graphs of both stages by file name."""
        graphs = super().export_graphs(pixels)
        with torch.no_grad():
            features = self.predict_outputs(pixels)[2]
        xyxy = torch.tensor([[0.1, 0.2, 0.7, 0.9], [0.4, 0.1, 0.6, 0.4]]) * self.side
        inputs, axes = {"features": features, "boxes": xyxy}, {"boxes": {0: "leaves"}}
        module = network.MethodModule(self, "classify_boxes")
        graph = export_onnx(module, inputs, ["probabilities"], axes, fold_constants=True)
        return graphs | {CLASSIFIER_FILE: graph}

    def _compute_logits(self, features: Tensor, regions: Tensor) -> Tensor:
        """Classify `regions` (n, 5): the image's index in the batch, and a box in input pixels."""
        grid_side = int(features.shape[3])
        xyxy = (regions[:, 1:] * (grid_side / self.side) - 0.5).clamp(0, grid_side - 1)
        rois = torch.cat([regions[:, :1], xyxy], dim=1)
        pooled = roi_pool(features.float().contiguous(), rois, self._region_side)
        return self.pdnet2(pooled).float()  # type: ignore[no-any-return]
