"""Distillation of a model's encoder into a MobileNet, jointly with detection and classification."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from leafscope.core.errors import UsageError
from leafscope.core.files import hash_bytes
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Boxes, Sample
from leafscope.diagnosis.training import distillation_data, pooling
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.diagnosis.training.classifier import ChannelBlocks
from leafscope.diagnosis.training.detector import LeafDetector, export_detector
from leafscope.imaging.geometry import rescale_boxes
from leafscope.inference.encoder import SHALLOW_BLOCK_COUNT, Preprocessing
from leafscope.inference.heads import HeadNetworks
from leafscope.inference.model_directory import DETECTOR_FILE, ENCODER_FILE, TISSUE_HEAD_FILE
from leafscope.inference.workers import map_in_threads
from leafscope.knowledge.labels import NO_LEAF
from leafscope.training import trainer
from leafscope.training.augmentation import load_view
from leafscope.training.encoders import mobilenet
from leafscope.training.examples import EncodedExample, encode_examples
from leafscope.training.feature_cache import read_features
from leafscope.training.onnx_export import export_encoder
from leafscope.training.sources import DataSource
from leafscope.training.tissue_head import TissueHead, export_tissue_head

PREPROCESSING = Preprocessing(patch=mobilenet.PATCH_SIZE, cells=196)
BATCH_SIZE, LEARNING_RATE, WARM_UP_FRACTION = 32, 2e-3, 0.04
PRETRAINED_RATE_FACTOR = 0.6
BLOCK_WEIGHTS = (0.5, 0.75, 1.0, 1.75)  # of the teacher's blocks in the loss, from shallow to deep
GRIDS = ((12, 12), (14, 10), (10, 14))
FINAL_GRIDS = ((14, 14), (16, 12), (12, 16))  # as large as in inference
MAX_VALIDATION_PHOTOS = 150
MIN_BOX_SCORE = 0.35  # of the teacher's detections in a photo without boxes
FINAL_FRACTION = 0.15  # of the steps use `FINAL_GRIDS`


class DistillationTask(trainer.SingleOptimiserTask):
    """Trains a student to reproduce the teacher's features, and to detect and classify leaves."""

    max_gradient_norm = 10.0

    def __init__(
        self,
        sampler: distillation_data.DistillationSampler,
        valid: Sequence[Sample],
        step_count: int,
        log: Callable[[str], None],
    ) -> None:
        torch.manual_seed(self.seed)
        self.student, self.detector = mobilenet.MobileNetEncoder(), LeafDetector(mobilenet.CHANNELS)
        self._blocks = ChannelBlocks(mobilenet.CHANNELS)
        self._sampler, self._valid, self._log = sampler, valid, log
        hidden_layer = nn.Linear(mobilenet.CHANNELS - self._blocks.label.start, 256)
        output_layer = nn.Linear(256, len(sampler.labels))
        self._label_head = nn.Sequential(nn.Dropout(0.2), hidden_layer, nn.GELU(), output_layer)
        self._shallow = slice(SHALLOW_BLOCK_COUNT * self._blocks.size)
        self.tissue_head = TissueHead(torch.randn(1000, self._shallow.stop))
        network = nn.ModuleList([self.student, self.detector, self._label_head, self.tissue_head])
        network.to(memory_format=torch.channels_last)
        pretrained = {*self.student.stride_16.parameters(), *self.student.stride_32.parameters()}
        groups = []
        for tensor in (tensor for tensor in network.parameters() if tensor.requires_grad):
            rate = LEARNING_RATE * (PRETRAINED_RATE_FACTOR if tensor in pretrained else 1)
            groups.append({"params": tensor, "lr": rate, "weight_decay": 0.05 * (tensor.ndim > 1)})
        super().__init__(network, torch.optim.AdamW(groups, fused=True), step_count, BATCH_SIZE)

    def get_learning_rate_factor(self, step: int) -> float:
        """Follow a cosine schedule."""
        return trainer.compute_cosine_factor(step, self.step_count, WARM_UP_FRACTION)

    def load_batch(self, step: int, rank: int, world_size: int) -> list[Tensor]:
        """Sample this process's part of a batch."""
        grids = FINAL_GRIDS if step > (1 - FINAL_FRACTION) * self.step_count else GRIDS
        rng = np.random.default_rng([step, rank])
        return self._sampler.sample_batch(BATCH_SIZE // world_size, grids[step % len(grids)], rng)

    def compute_loss(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Return the weighted losses on the features, the tissue, the boxes and the labels."""
        pixels, targets, xyxy, label_indices, weights = batch
        patches, _ = self.student(pixels)
        logits = self._classify_boxes(patches, xyxy).transpose(1, 2)
        losses = nn.CrossEntropyLoss(reduction="none", label_smoothing=0.1)(logits, label_indices)
        channel_weights = targets.new_tensor(BLOCK_WEIGHTS).repeat_interleave(self._blocks.size)
        leaf, symptom = self.tissue_head(patches[..., self._shallow])
        true_leaf, true_symptom = targets[..., -2:].unbind(dim=3)
        tissue = (leaf - true_leaf) ** 2 + 0.05 * true_leaf * (symptom - true_symptom) ** 2
        return {
            "features": 4 * ((patches - targets[..., :-2]) ** 2 * channel_weights).mean(),
            "tissue": 2 * tissue.mean(),
            "boxes": 0.7 * self.detector.compute_loss(patches, xyxy),
            "labels": (losses * weights).sum() / weights.sum().clamp(min=1e-6),
        }

    @torch.no_grad()
    def run_validation(self, state: trainer.TrainingState) -> bool:
        """Log the losses and the top-1 accuracy on the true boxes."""
        if state.step:
            self.modules["network"].eval()
            is_correct = np.concatenate([self._check_labels(sample) for sample in self._valid])
            self._log(f"{state.curve[-1]}; validation top-1 {is_correct.mean():.1%}")
        return False

    def _check_labels(self, sample: Sample) -> list[bool]:
        view, device = load_view(sample), self.student.mean.device
        patches, _ = self.student(torch.tensor(PREPROCESSING(view.pixels)[None], device=device))
        xyxy = rescale_boxes(view.boxes.xyxy, view.size, patches.shape[1:3][::-1])
        top = self._classify_boxes(patches, torch.tensor(xyxy[None], device=device))[0].argmax(1)
        return list(np.array(self._sampler.labels)[top.tolist()] == view.boxes.labels)

    def _classify_boxes(self, patches: Tensor, xyxy: Tensor) -> Tensor:
        """Return logits (batch, leaves, labels) for boxes (batch, leaves, 4) in cells."""
        cells = patches.flatten(1, 2)
        with torch.no_grad():
            factors = pooling.compute_tissue_factors(self.tissue_head, cells.flatten(0, 1)).symptom
            factors = factors.reshape(len(cells), -1).repeat_interleave(xyxy.shape[1], dim=0)
            weights = pooling.compute_box_weights(xyxy.flatten(0, 1), *patches.shape[1:3])
            weights = pooling.apply_factors(weights, factors).reshape(*xyxy.shape[:2], -1)
        logits: Tensor = self._label_head(weights @ cells[..., self._blocks.label])
        return logits


def distil_encoder(
    sources: Sequence[DataSource],
    labelled_sources: Collection[str],
    teacher: BaseNetworks,
    step_count: int,
    hardware: trainer.Hardware,
    cache_directory: Path,
    progress: ProgressCallback,
    log: Callable[[str], None],
) -> dict[str, bytes]:
    """Return the student's encoder, detector and tissue head by stored file name.

    They need `PREPROCESSING`. The student learns the teacher's outputs on all `sources`, and the
    labels of only those named in `labelled_sources`.
    """
    if (tissue_head := teacher.load_tissue_head()) is None:
        raise UsageError(f"the teacher, {teacher.name}, has no tissue head")
    examples = _encode_sources(sources, labelled_sources, teacher, cache_directory, progress)
    inputs = [(e.cache_key, e.boxes.labels, e.boxes.xyxy.round(1).tolist()) for e in examples]
    key = hash_bytes(repr(inputs).encode())[:16]
    if not (targets_path := cache_directory / f"targets-{key}-{mobilenet.CHANNELS}.npy").exists():
        distillation_data.write_teacher_targets(examples, tissue_head, targets_path, progress)
    settings = [source.setting for source in sources for _ in source.train]
    valid = [s for each in sources if each.setting == "field" for s in each.valid if s.boxes]
    sampler = distillation_data.DistillationSampler(examples, settings, targets_path)
    valid = valid[:: len(valid) // MAX_VALIDATION_PHOTOS + 1]
    task = DistillationTask(sampler, valid, step_count, log)
    checkpoint_path = trainer.get_checkpoint_path(cache_directory, f"student-{key}-{step_count}")
    trainer.run_training(task, checkpoint_path, hardware, "Distilling", progress)

    student = task.student.to(memory_format=torch.contiguous_format)
    pixels = PREPROCESSING(load_view(examples[0].sample).pixels)
    patches, _ = student(torch.tensor(pixels[None]))
    return {
        ENCODER_FILE: export_encoder(student, pixels, half_precision=True),
        DETECTOR_FILE: export_detector(task.detector, patches.detach()),
        TISSUE_HEAD_FILE: export_tissue_head(task.tissue_head),
    }


def _encode_sources(
    sources: Sequence[DataSource],
    labelled_sources: Collection[str],
    teacher: BaseNetworks,
    cache_directory: Path,
    progress: ProgressCallback,
) -> list[EncodedExample]:
    """Return every training photo with its annotated boxes, or else with the teacher's."""
    cache, networks = teacher.open_feature_cache(cache_directory), HeadNetworks(teacher.files, 1)
    samples = [sample for source in sources for sample in source.train]
    examples = encode_examples(samples, 1, cache, teacher.preprocessing, seed=0, progress=progress)

    def add_boxes(job: tuple[EncodedExample, str]) -> EncodedExample:
        example, source_name = job
        xyxy, labels = example.boxes.xyxy, example.boxes.labels
        if (label := example.sample.label) and label != NO_LEAF:
            xyxy = networks.detect_leaves(read_features(example.features), MIN_BOX_SCORE).xyxy
            labels = (label,) * len(xyxy)
        if source_name not in labelled_sources:
            labels = (distillation_data.UNLABELLED,) * len(xyxy)
        return replace(example, boxes=Boxes(xyxy, labels), source_name=source_name)

    jobs = zip(examples, (source.name for source in sources for _ in source.train), strict=True)
    return list(progress(map_in_threads(add_boxes, jobs), len(examples), "Detecting leaves"))
