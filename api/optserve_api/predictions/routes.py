from optserve_api.routing import resource

router = resource("predictions")
