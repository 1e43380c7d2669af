"""Rebuild `fast`: distil `field`'s encoder into a small network, then train the heads on it.

DATA and CORPUS are as in corpus.py. WORK/fast is the result; run the command again to resume.
"""

from field import create_parser, read_sources, train_shipped_model

from leafscope.cli.console import log_message, log_progress
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.diagnosis.training.distillation import PREPROCESSING, distil_encoder
from leafscope.training.encoders.mobilenet import ARCHITECTURE
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.sources import remove_held_out_photos
from leafscope.training.trainer import Hardware

DESCRIPTION = (
    f"timm/{ARCHITECTURE} (Howard et al. 2019; Wightman's ImageNet weights, Apache-2.0) with a "
    "small neck, trained to copy `field`'s features and to find and classify the training leaves"
)
# The encoder never learns their labels, so that they can calibrate the thresholds: seven sources
# whose crops other sources have too, and three crops.
CALIBRATION_SOURCES = {
    *("apple_atldsd", "banana_mafi", "coffee_rocole", "maize_ccmt", "potato_ethiopia"),
    *("potato_jnai", "rice_bd_hasan", "beans_ibean", "cauliflower_vegnet", "coconut_patil"),
}
DETECTOR_EPOCHS = 1
# No threshold is accurate enough on those sources, and the highest answers almost nothing. This
# one was chosen on the validation splits of the never-trained sources.
MAX_CONFIDENCE = 0.95

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--teacher", default="field")
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--processes", type=int, default=1, help="GPUs, or else CPU cores")
    options = parser.parse_args()
    sources = remove_held_out_photos(read_sources(options), log_message)
    labelled = frozenset(source.name for source in sources) - CALIBRATION_SOURCES
    teacher, hardware = (
        BaseNetworks.from_model(options.teacher),
        Hardware(devices=options.processes),
    )
    schedule = options.steps, hardware, get_cache_directory(None), log_progress, log_message
    base = BaseNetworks(
        distil_encoder(sources, labelled, teacher, *schedule),
        preprocessing=PREPROCESSING,
        encoder=DESCRIPTION,
        encoder_saw_labels=True,
        labelled_sources=labelled,
        max_confidence=MAX_CONFIDENCE,
    )
    train_shipped_model(sources, base, options.work / "fast", DETECTOR_EPOCHS)
