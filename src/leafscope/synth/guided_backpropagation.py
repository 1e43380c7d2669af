"""`synth explain`: saliency by guided backpropagation (Springenberg et al. 2015)."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor, nn

from leafscope.baselines.architectures.classifier import BaselineClassifier
from leafscope.baselines.config import BaselineConfig
from leafscope.baselines.network import NetworkOptions, load_network_class
from leafscope.core.errors import ImageError, UsageError
from leafscope.core.progress import print_skipped_photo
from leafscope.core.types import Array
from leafscope.diagnosis.api import load
from leafscope.diagnosis.manifest import BASELINE_FILE
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.results import format_percent
from leafscope.imaging.bands.bit_depth import quantise_to_uint8
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.drawing.contact_sheet import MAX_TILES, SheetTile, draw_contact_sheet
from leafscope.imaging.geometry import resize_pixels
from leafscope.imaging.metadata.provenance import is_synthetic
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource
from leafscope.knowledge.labels import describe
from leafscope.training.onnx_export import load_weights


def explain(
    photos: ImageSource | Iterable[ImageSource],
    *,
    model: str | Path,
    on_skip: Callable[[str, str], None] = print_skipped_photo,
) -> PIL.Image.Image:
    """Draw each leaf beside the saliency map of a classifier's most probable label.

    Args:
        photos: Up to 60 real or generated leaves, or directories of them.
        model: A convolutional classifier with ReLUs, from `leafscope.train(method=...)`.
        on_skip: Receives the name of each unreadable photo, and the error message.

    Returns:
        A contact sheet.

    Raises:
        UsageError: `model` is not such a classifier, or there are too many photos.
        ModelError: `model` cannot be loaded.
        ImageError: No photo can be read.
    """
    classifier, tiles = build_guided_classifier(loaded := load(model)), []
    sources, side = list(islice(loaded.expand_sources(photos), MAX_TILES + 1)), classifier.side
    if len(sources) > MAX_TILES:
        raise UsageError(f"a sheet holds at most {MAX_TILES} photos; give fewer")
    for photo in sources:
        try:
            pixels = resize_pixels(decode_image(photo, side**2).pixels, (side, side))
        except ImageError as error:
            on_skip(get_source_name(photo), str(error))
            continue
        probabilities, gradient = compute_guided_gradient(classifier, pixels)
        saliency = quantise_to_uint8(0.5 + gradient / (8 * gradient.std() + 1e-20))
        label = describe(loaded.spec.labels[probabilities.argmax()]).name
        is_generated = isinstance(photo, str | Path) and is_synthetic(Path(photo))
        title = f"{label} {format_percent(probabilities.max())}"
        detail = f"{Path(get_source_name(photo)).name}: {'generated' if is_generated else 'real'}"
        tiles.append(SheetTile(np.hstack([pixels, saliency]), title, detail))
    if not tiles:
        raise ImageError("none of the photos could be read")
    subtitle = f"Each leaf, and the pixels that support the top label of {loaded.spec.name}"
    return draw_contact_sheet(tiles, "Guided backpropagation", subtitle, 4, 384)


def compute_guided_gradient(classifier: BaselineClassifier, pixels: Array) -> tuple[Array, Array]:
    """Return probabilities (labels,), and the top logit's guided gradient (side, side, 3)."""
    inputs = torch.tensor(pixels[None]).float().requires_grad_()
    (logits,) = classifier.body(classifier.normaliser(inputs))
    (gradient,) = torch.autograd.grad(logits.max(), inputs)
    return logits.detach().softmax(dim=0).numpy(), gradient[0].numpy()


def build_guided_classifier(model: Model) -> BaselineClassifier:
    """Rebuild the network from its ONNX weights, with ReLUs that pass only positive gradients."""
    spec = model.spec.baseline
    if not spec or not issubclass(cls := load_network_class(spec.method), BaselineClassifier):
        raise UsageError(
            f"{model.spec.name} is not a convolutional classifier; make one with "
            "`leafscope train --method resnet18 --preset small`"
        )
    settings = {k: value for k, value in spec.training.items() if k in BaselineConfig.model_fields}
    config = BaselineConfig.model_validate(settings | spec.model_dump(exclude={"training"}))
    classifier = cls(NetworkOptions(config, model.spec.labels))
    if not (relus := [m for m in classifier.modules() if isinstance(m, nn.ReLU | nn.ReLU6)]):
        raise UsageError(f"guided backpropagation needs ReLUs, and {config.backbone} has none")
    for relu in relus:
        relu.inplace = False
        relu.register_forward_pre_hook(_clamp_input_gradient)
    load_weights(classifier, model.files[BASELINE_FILE], prefix="network.")
    return classifier.eval().requires_grad_(False)


def _clamp_input_gradient(relu: nn.Module, inputs: Any) -> tuple[Tensor]:
    copy: Tensor = inputs[0].clone()  # so that a skip connection's gradient is unaffected
    copy.register_hook(lambda gradient: gradient.clamp(min=0))  # type: ignore[no-untyped-call]
    return (copy,)
