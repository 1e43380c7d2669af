"""The labelling routes. Operation IDs and parameter names are part of the public interface."""

import io
from typing import Annotated, Any

import PIL.Image
from fastapi import APIRouter, Body, HTTPException, Query
from fastapi.responses import Response
from pydantic import BaseModel, Field

from leafscope.inference.capture_set import MIN_PHOTOS
from leafscope.knowledge.healthy_classes import find_explicitly_healthy, find_healthy_classes
from leafscope.knowledge.labels import NO_LEAF
from leafscope.labelling.api import LabellingSession
from leafscope.labelling.exporter import COLUMNS, format_csv_rows
from leafscope.reporting.csv_writer import create_csv_writer
from leafscope.web.model_pool import ModelPool
from leafscope.web.projects import Workspace
from leafscope.web.uploads import PhotoUpload, read_upload

PREVIEW_PIXELS = 1000 * 1000

ProjectTitle = Annotated[str, Body(alias="name", embed=True, max_length=200)]
LabelList = Annotated[list[str], Body(alias="labels", embed=True, max_length=20)]


class HealthyOptions(BaseModel):
    """The healthy classes. One field is required if no class has a recognised healthy name."""

    healthy: list[str] = Field(default=[], max_length=100, description="The healthy classes.")
    no_healthy: bool = Field(default=False, description="Every class is a disease.")


def create_router(models: ModelPool, workspace: Workspace) -> APIRouter:
    """Create the routes of `workspace`. In a path, `name` is a project and `key` a photo's hash."""
    router = APIRouter(prefix="/api/projects", tags=["labelling"])

    @router.get("", operation_id="projects_api_projects_get")
    def list_projects() -> list[str]:
        return list(workspace.projects)

    @router.post("", operation_id="create_api_projects_post")
    def create_project(title: ProjectTitle) -> dict[str, str]:
        return {"name": workspace.create_project(title)}

    @router.get("/{name}", operation_id="state_api_projects__name__get")
    def get_project_state(name: str) -> dict[str, Any]:
        """Return the label counts and the next questions or, while a job runs, its `progress`."""
        project = workspace.get_project(name)
        is_ready = project.refresh_session()
        state = {"name": name, "takes_uploads": project.accepts_uploads, "fewest": MIN_PHOTOS}
        state |= {"progress": project.progress, "error": project.pop_error()}
        if not is_ready:
            return state | {"photos": len(project.list_photos())}
        if (model := project.taught_model) and (taught := model.spec.taught):
            state["taught"] = {"name": model.spec.name} | taught.model_dump(exclude={"reader"})
        with project.lock_session() as session:
            questions = [q.to_dict() | {"id": session.get_key(q.photo)} for q in session.next()]
            state |= {"questions": questions, "accuracy": session.accuracy()}
            return state | _count_labels(session) | {"failures": session.index.failures}

    @router.post(
        "/{name}/photos",
        operation_id="upload_api_projects__name__photos_post",
        status_code=204,
        response_class=Response,
    )
    async def upload_photo(name: str, photo: PhotoUpload) -> None:
        project, file_name = workspace.get_project(name), photo.filename or ""
        await models.run_in_thread(lambda: project.add_photo(file_name, read_upload(photo)))

    @router.get(
        "/{name}/photos/{key}",
        operation_id="picture_api_projects__name__photos__key__get",
        response_class=Response,
    )
    async def get_preview(name: str, key: str) -> Response:
        def encode_preview() -> bytes:
            with workspace.get_project(name).lock_session() as session:
                photo = _get_photo_name(session, key)
            pixels = session.read_preview(photo, PREVIEW_PIXELS).pixels
            PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=88)
            return file.getvalue()

        return Response(await models.run_in_thread(encode_preview), media_type="image/jpeg")

    @router.put(
        "/{name}/photos/{key}/labels",
        operation_id="answer_api_projects__name__photos__key__labels_put",
    )
    def set_labels(name: str, key: str, labels: LabelList) -> dict[str, Any]:
        """Set a photo's conditions, the main one first; an empty list skips the photo."""
        with workspace.get_project(name).lock_session() as session:
            session.answer(_get_photo_name(session, key), *labels)
            return _count_labels(session)

    @router.post("/{name}/undo", operation_id="undo_api_projects__name__undo_post")
    def undo_labels(name: str) -> dict[str, Any]:
        with workspace.get_project(name).lock_session() as session:
            undone = [{"photo": photo, "id": session.get_key(photo)} for photo in session.undo()]
            return {"undone": undone} | _count_labels(session)

    @router.get(
        "/{name}/labels.csv",
        operation_id="labels_api_projects__name__labels_csv_get",
        response_class=Response,
    )
    def export_labels(
        name: str, proposals: Annotated[bool, Query(alias="proposals")] = False
    ) -> Response:
        """Return the user's labels, or the model's for the other photos, with relative paths."""
        with workspace.get_project(name).lock_session() as session:
            rows = format_csv_rows(session.list_photos(proposals), session.index.root)
        create_csv_writer(text := io.StringIO(), COLUMNS)(rows)
        return Response(text.getvalue(), media_type="text/csv")

    @router.post(
        "/{name}/teach", operation_id="teach_api_projects__name__teach_post", status_code=202
    )
    def teach_model(name: str, options: HealthyOptions) -> None:
        """Start teaching. The model then appears in the project's state and in /api/models."""
        project = workspace.get_project(name)
        with project.lock_session() as session:
            classes = session.tally().classes.keys() - {NO_LEAF}
        # Checked before the background job starts, so that the response has the error.
        find_healthy_classes(classes, options.healthy, options.no_healthy, len(classes) > 1)
        directory = workspace.choose_model_directory(name, models.models)
        project.start_teaching(directory, models.add_model, **options.model_dump())

    return router


def _count_labels(session: LabellingSession) -> dict[str, Any]:
    counts = session.tally()
    return {
        **{"photos": counts.photos, "labelled": counts.labelled, "skipped": counts.skipped},
        **{"missing": counts.missing, "classes": counts.classes},
        "healthy": sorted(find_healthy_classes(counts.classes, required=False)),
        "explicitly_healthy": sorted(find_explicitly_healthy(counts.classes)),
    }


def _get_photo_name(session: LabellingSession, key: str) -> str:
    if key not in session.index.paths:
        raise HTTPException(404, f"there is no photo with the key '{key}'")
    return session.index.get_name(key)
