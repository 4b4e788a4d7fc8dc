"""A job's progress, as server-sent events."""

from optserve_api.routing import resource

router = resource("jobs")
