"""Reading back a request that was accepted, perhaps by another release."""

from typing import Any

from pydantic import ValidationError

from optserve import InputError
from optserve_store.spec import JobSpec


def spec(document: dict[str, Any], reader: str) -> JobSpec:
    try:
        return JobSpec.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(
            f"the {reader} does not have the release and plug-ins that accepted this job: {fault}"
        ) from None
