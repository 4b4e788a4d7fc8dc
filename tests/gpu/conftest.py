import pytest

from optserve import devices
from tests.conftest import has_gpu
from tests.gpu import standin


@pytest.fixture
def gpu(monkeypatch):
    """The real one if there is one, and otherwise the stand-in."""
    if not has_gpu():
        standin.emulate()
        monkeypatch.setattr(devices, "_lacking", lambda: None)
