"""What an operator asks of the server itself."""

from dataclasses import asdict

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from innkeep import metrics
from innkeep.api.routing import ADMIN_ONLY, Call, JsonResponse, Router
from innkeep.operations.diagnosis import examine

root_router = Router("Server")
router = Router("Server", "/server")


@root_router.get("/metrics", dependencies=ADMIN_ONLY)
async def get_metrics() -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/activity", dependencies=ADMIN_ONLY)
async def get_activity(call: Call) -> Response:
    """This server's last hour, oldest first: live sessions, and the times of starts and turns."""
    fleet = call.services.fleet
    samples = [*metrics.series.samples, metrics.series.so_far(len(fleet.live))]
    return JsonResponse(
        {"sample_seconds": metrics.SAMPLE_SECONDS, "max_sandboxes": fleet.capacity.limit, "data": samples}
    )


@router.get("/diagnosis", dependencies=ADMIN_ONLY)
async def get_diagnosis(call: Call) -> Response:
    """What `innkeep doctor` prints."""
    services = call.services
    findings = await examine(services.settings, services.backend, services.database)
    return JsonResponse({"data": [asdict(finding) for finding in findings]})
