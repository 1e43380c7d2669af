"""The diagnosis routes. Operation IDs and parameter names are part of the public interface."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import PIL.Image
from fastapi import APIRouter, Body, Query, UploadFile
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from leafscope.core.errors import ImageError, UsageError
from leafscope.diagnosis.csv_rows import build_leaf_rows, list_columns
from leafscope.diagnosis.decisions import pool
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.results import Diagnosis
from leafscope.knowledge.labels import describe, list_crops
from leafscope.reporting.csv_writer import create_csv_writer
from leafscope.reporting.environment import encode_base64_jpeg
from leafscope.web.model_pool import ModelPool
from leafscope.web.uploads import PhotoUpload, read_upload

PREVIEW_SIDE = 1280
MAX_UNKNOWN_LABELS = 100  # in a request to /pool, which allocates an array of leaves x labels

ModelName = Annotated[str | None, Query(alias="model", description="A name from /api/models.")]
CropName = Annotated[str | None, Query(alias="crop", description="Consider only its labels.")]
TileCount = Annotated[str, Query(alias="tiles", description="auto, off, or tiles along a side.")]
_PhotoTask = Callable[[bytes], dict[str, Any]]
Diagnoses = Annotated[list[Diagnosis], Body(min_length=1, max_length=1000)]


class Inspection(BaseModel):
    """A diagnosis with the data that a page needs to display it."""

    diagnosis: Diagnosis
    preview: str = Field(description="The upright photo, as a base64 JPEG.")
    evidence: list[list[list[float]]] = Field(
        description="For each leaf, a grid over the photo of its label's attribution, from 0 to 1."
    )


def create_router(models: ModelPool) -> APIRouter:
    """Create the routes that diagnose with `models`."""
    router = APIRouter(prefix="/api", tags=["diagnosis"])
    unreadable = {"model": Diagnosis, "description": "The photo cannot be read; see `error`."}

    async def process_upload(photo: UploadFile, model: str, task: _PhotoTask) -> Response:
        try:
            return JSONResponse(await models.run_in_thread(lambda: task(read_upload(photo))))
        except ImageError as error:
            cause = str(error).removeprefix("<bytes>: ")
            failure = Diagnosis(source="", model=model, status="error", error=cause)
            return JSONResponse(_serialise_diagnosis(failure, photo), 422)

    @router.get("/models", operation_id="models_api_models_get")
    async def list_models() -> list[dict[str, Any]]:
        """List the loaded models, the default first, with their crops, labels and tiers."""
        return [
            {
                "name": name,
                "crops": list_crops(model.spec.labels),
                "labels": {
                    label: _serialise_label(label, model.spec) for label in model.spec.labels
                },
            }
            for name, model in models.models.items()
        ]

    @router.post(
        "/diagnose",
        operation_id="diagnose_api_diagnose_post",
        responses={200: {"model": Diagnosis}, 422: unreadable},
    )
    async def diagnose_photo(
        photo: PhotoUpload,
        model_name: ModelName = None,
        crop: CropName = None,
        min_score: Annotated[float | None, Query(alias="min_score")] = None,
        severity: Annotated[bool, Query(alias="severity")] = False,
        tiles: TileCount = "auto",
    ) -> Response:
        """Return the JSON that `leafscope diagnose --json` prints."""
        model = models.get_model(model_name)

        def build_response(content: bytes) -> dict[str, Any]:
            result = model.diagnose(
                content,
                crop=crop,
                min_score=min_score,
                severity=severity,
                tiles=model.check_tiles(tiles),
            )
            assert isinstance(result, Diagnosis)
            return _serialise_diagnosis(result, photo)

        return await process_upload(photo, model.spec.name, build_response)

    @router.post(
        "/inspect",
        operation_id="inspect_api_inspect_post",
        responses={200: {"model": Inspection}, 422: unreadable},
    )
    async def inspect_photo(
        photo: PhotoUpload,
        model_name: ModelName = None,
        crop: CropName = None,
        tiles: TileCount = "auto",
    ) -> Response:
        """Return a diagnosis with a preview and attribution maps."""
        model = models.get_model(model_name)

        def build_response(content: bytes) -> dict[str, Any]:
            result, attributions = model.explain_photo(
                content, crop=crop, tiles=model.check_tiles(tiles)
            )
            pixels = model.create_preview_reader(content)(PREVIEW_SIDE**2 // 2).pixels
            return {
                "diagnosis": _serialise_diagnosis(result, photo),
                "preview": encode_base64_jpeg(PIL.Image.fromarray(pixels), PREVIEW_SIDE),
                "evidence": [grid.round(2).tolist() for grid in attributions],
            }

        return await process_upload(photo, model.spec.name, build_response)

    @router.post("/pool", operation_id="pool_photos_api_pool_post", response_model=Diagnosis)
    def pool_diagnoses(diagnoses: Diagnoses) -> Response:
        """Combine the diagnoses of several photos of one plant."""
        spec = models.get_model(diagnoses[0].model).spec
        findings = (finding for photo in diagnoses for finding in (photo, *photo.leaves))
        labels = {candidate.label for finding in findings for candidate in finding.candidates}
        if len(labels.difference(spec.labels)) > MAX_UNKNOWN_LABELS:
            raise UsageError(f"more than {MAX_UNKNOWN_LABELS} labels are unknown to {spec.name}")
        return JSONResponse(pool(diagnoses, spec.is_healthy).to_dict())

    @router.post("/csv", operation_id="as_csv_api_csv_post", response_class=Response)
    def convert_to_csv(diagnoses: Diagnoses) -> Response:
        """Return the table that `leafscope diagnose --csv` writes."""
        write_rows = create_csv_writer(text := io.StringIO(), list_columns(has_severity=True))
        write_rows(row for diagnosis in diagnoses for row in build_leaf_rows(diagnosis))
        return Response(text.getvalue(), media_type="text/csv")

    return router


def _serialise_diagnosis(diagnosis: Diagnosis, photo: UploadFile) -> dict[str, Any]:
    return replace(diagnosis, source=photo.filename or "photo").to_dict()


def _serialise_label(label: str, spec: ModelSpec) -> dict[str, Any]:
    text = describe(label)
    names = {"name": text.name, "pathogen": text.pathogen, "symptoms": text.symptoms}
    return names | {
        "look_alikes": text.look_alikes,
        "aliases": text.aliases,
        "tier": spec.get_tier(label),
    }
