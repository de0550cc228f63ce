"""The site's routes, and its HTTP server on the loopback interface."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from synthwright.core.error_redaction import redact_exception
from synthwright.core.errors import StudyError, SynthwrightError
from synthwright.review_site import authentication, decisions, pages
from synthwright.review_site.access import NOT_FOUND_MESSAGE
from synthwright.review_site.address import parse_origin, store_origin
from synthwright.review_site.middleware import SameOriginMiddleware
from synthwright.review_site.site import ReviewSite
from synthwright.workspace.deployment_config import DeployedStudy
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

type Handler = Callable[[ReviewSite, Request, bytes], Response]

_HOST = "127.0.0.1"
_MAX_BODY_BYTES = 65_536
_SHUTDOWN_TIMEOUT_SECONDS = 5
_RUN_PATH = "/runs/{study}/{run}"
_ROUTES: Sequence[tuple[str, str, Handler]] = (
    ("GET", "/", pages.show_runs),
    ("GET", "/site.css", pages.send_style_sheet),
    ("GET", "/site.js", pages.send_script),
    ("GET", "/enrol", pages.show_enrolment),
    ("POST", "/enrol/invitation", authentication.describe_invitation),
    ("POST", "/enrol/options", authentication.begin_enrolment),
    ("POST", "/enrol", authentication.complete_enrolment),
    ("POST", "/sign-in/options", authentication.begin_sign_in),
    ("POST", "/sign-in", authentication.complete_sign_in),
    ("POST", "/sign-out", authentication.sign_out),
    ("GET", _RUN_PATH, pages.show_run),
    ("GET", _RUN_PATH + "/review/{name}", pages.send_review_file),
    ("GET", _RUN_PATH + "/package/{name}", pages.send_package_file),
    ("POST", _RUN_PATH + "/package", decisions.build_package),
    ("POST", _RUN_PATH + "/decision/options", decisions.begin_decision),
    ("POST", _RUN_PATH + "/decision", decisions.complete_decision),
    ("POST", _RUN_PATH + "/release", decisions.apply_decisions),
)


@contextmanager
def serve_review_site(
    studies: Sequence[DeployedStudy],
    port: int,
    url: str | None,
    on_decision: Callable[[Run], object],
) -> Iterator[str]:
    """Serve `studies` on `port` from a thread within the block, and yield the site's origin.

    `url` is the address of a reverse proxy, if there is one. A `port` of 0 takes a free one.
    """
    try:
        listener = socket.create_server((_HOST, port))
    except OSError, OverflowError:
        raise StudyError(
            f"Cannot listen on {_HOST}:{port}. Choose another --review-port."
        ) from None
    with listener:
        origin = parse_origin(url or f"http://localhost:{listener.getsockname()[1]}")
        for deployed in studies:
            store_origin(StudyDirectory(deployed.workspace / deployed.study.name), origin)
        config = uvicorn.Config(
            _create_app(ReviewSite(origin, studies, on_decision)),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield origin
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_TIMEOUT_SECONDS)


def _create_app(site: ReviewSite) -> ASGIApp:
    app = Starlette(
        routes=[_create_route(site, *route) for route in _ROUTES],
        exception_handlers={
            HTTPStatus.NOT_FOUND: lambda request, _: _build_error_response(
                request, HTTPStatus.NOT_FOUND, NOT_FOUND_MESSAGE
            )
        },
        max_body_size=_MAX_BODY_BYTES,
    )
    app.router.redirect_slashes = False
    return SameOriginMiddleware(app, site.origin)


def _create_route(site: ReviewSite, method: str, path: str, handler: Handler) -> Route:
    async def handle_request(request: Request) -> Response:
        body = await request.body()
        try:
            return await run_in_threadpool(handler, site, request, body)
        except HTTPException as error:
            status, message = error.status_code, error.detail
        except ValidationError:
            status, message = HTTPStatus.BAD_REQUEST, "The request is malformed."
        except SynthwrightError as error:
            status, message = HTTPStatus.BAD_REQUEST, str(error)
        except Exception as error:
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, str(redact_exception(error))
            logging.getLogger(__package__).error("%s", message)
        return _build_error_response(request, status, message)

    return Route(path, handle_request, methods=[method])


def _build_error_response(request: Request, status: int, message: str) -> Response:
    if request.method == "POST":
        return JSONResponse({"error": message}, status)
    name = "sign_in" if status == HTTPStatus.UNAUTHORIZED else "error"
    return pages.render_page(name, status, message=message)
