"""The message that says why a resumed survey diagnoses photos again."""

from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.tiling import TILE_CHOICES, Tiles
from leafscope.knowledge.labels import CROP_SYNONYMS, list_crops
from leafscope.surveying.cache_key import compute_cache_key
from leafscope.surveying.store import OutdatedResults


def explain_outdated_results(
    results: OutdatedResults, spec: ModelSpec, crop: str | None, tiles: Tiles
) -> str:
    """Return a sentence on how the settings of `results` differ from those of this run."""
    # The store has only a hash of the crop, so compare it with the key of each possible crop.
    crops = None, *list_crops(spec.labels), *CROP_SYNONYMS
    crops_by_key = {compute_cache_key(spec, name, tiles): name for name in crops}
    tiles_by_key = {compute_cache_key(spec, crop, value): value for value in TILE_CHOICES}
    if results.cache_key in crops_by_key:
        stored_option = _format_crop_option(crops_by_key[results.cache_key])
        cause = f"a run with {stored_option}, and this run has {_format_crop_option(crop)}"
    elif results.cache_key in tiles_by_key:
        cause = f"a run with --tiles {tiles_by_key[results.cache_key]}, and this run has {tiles}"
    elif results.model_name == spec.name:
        cause = f"another version of the model '{spec.name}', with other weights or settings"
    else:
        cause = f"the model '{results.model_name}', and this run uses '{spec.name}'"
    photos = "1 photo" if results.item_count == 1 else f"{results.item_count} photos"
    return f"Diagnosing {photos} again: the stored results are from {cause}."


def _format_crop_option(crop: str | None) -> str:
    return f"--crop {crop}" if crop else "no --crop"
