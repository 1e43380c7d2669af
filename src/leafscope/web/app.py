"""The FastAPI application: middleware, routes and the static page."""

import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from leafscope.core.errors import ImageError, LeafscopeError
from leafscope.diagnosis.model import Model
from leafscope.knowledge.advice import load_locale
from leafscope.web import diagnosis_routes, project_routes
from leafscope.web.middleware import AccessMiddleware, RequestLimits
from leafscope.web.model_pool import ModelPool
from leafscope.web.projects import Workspace


def create_app(
    models: Iterable[Model], workspace: Workspace, token: str | None, limits: RequestLimits
) -> FastAPI:
    """Create the application. Without a `token`, it must be served on loopback only."""
    pool = ModelPool(models)
    workspace.load_models(pool.add_model)
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="Leafscope", version=version("leafscope"), docs_url=None, redoc_url=None)
    app.add_middleware(AccessMiddleware, token=token, limits=limits)
    # This only documents the token in OpenAPI; the middleware checks it.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.include_router(diagnosis_routes.create_router(pool), dependencies=security)
    app.include_router(project_routes.create_router(pool, workspace), dependencies=security)

    @app.get("/health", operation_id="health_health_get")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/locale.js", include_in_schema=False)
    async def get_locale_module() -> Response:
        source = f"export const locale = {json.dumps(load_locale())};"
        return Response(source, media_type="text/javascript")

    @app.exception_handler(LeafscopeError)
    async def handle_error(_: Request, error: LeafscopeError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422 if isinstance(error, ImageError) else 400)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 400)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app
