"""Takes secrets out of text. Every line of a log and every error in a reply passes through `redact`."""

import os
import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote

MARK = "***"

# A shorter one may be an ordinary word, and a gap where that word belongs would give it away.
SHORTEST_VALUE = 12

# The secret is what follows the first group.
_SHAPES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(os[ks]_)[\w-]{20,}",  # Keys, sessions and tickets.
        r"(whsec_)[\w+/=]{20,}",
        r"(://[^\s:/@]{0,128}:)(?:(?!://)\S){1,512}(?=@)",
        r"(?i)(\b(?:password|x-amz-security-token|x-amz-signature|signature)=)[^\s&'\"]+",
        r"(Failing row contains )\(.*",  # PostgreSQL quotes a row that it refuses.
    )
]
_SECRET_VARIABLE = re.compile(r"OPTSERVE_\w+_KEY|AWS_SECRET_ACCESS_KEY|AWS_\w*TOKEN|\w*PASSWORD")
_URL_PASSWORD = re.compile(r"://[^:/]*:(.+)@")


def redact(text: str) -> str:
    """Hide whatever looks like a secret, and the secrets in this process's environment."""
    for value in _known():
        text = text.replace(value, MARK)
    for shape in _SHAPES:
        text = shape.sub(lambda found: found[1] + MARK, text)
    return text


@cache
def _known() -> list[str]:
    """The longest first, since one may hold another."""
    values = {value for value in _in_environment() if len(value) >= SHORTEST_VALUE}
    return sorted(values, key=len, reverse=True)


def _in_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(name.upper()):
            yield value
        elif found := _URL_PASSWORD.search(value):
            yield from (found[1], unquote(found[1]))
