"""What each release stored: a home with one of everything, and the replies that it gave about it.

`make freeze NAME=1.2.0` adds the code of the checkout to them. The data is generated, and the key in a
sample's account opens nothing but that sample.
"""

import json
import tarfile
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
SAMPLES = sorted(FOLDER.glob("*.tar.xz"))
ACCOUNT = "account.json"


def unpack(sample: Path, home: Path) -> dict[str, Any]:
    """Make `home` the sample's, and give the account that `freeze` wrote of it."""
    with tarfile.open(sample) as archive:
        archive.extractall(home, filter="data")
    return json.loads((home / ACCOUNT).read_text())
