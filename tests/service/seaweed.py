"""A throwaway S3 server, which checks credentials: SeaweedFS on loopback, from the installed program."""

import json
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from obstore.store import S3Store

from tests.service.backing import eventually

BUCKET = "lake"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class Seaweed:
    """Has the bucket `lake`. A process with `variables` in its environment takes it for S3."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS is not installed (no weed)")
        with ExitStack() as held:  # All at once, so that no two are the same.
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
            self._ports = {name: each.getsockname()[1] for name, each in zip(PORTS, free, strict=True)}
        self.folder, self.password = folder, secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": self.password,
        }
        credentials = [{"accessKey": "tests", "secretKey": self.password}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.bucket = S3Store(
            BUCKET,
            endpoint=self.url,
            access_key_id="tests",
            secret_access_key=self.password,
            client_options={"allow_http": True},
        )
        self.start()
        self.bucket.put("first", b"file")  # Which makes the bucket.
        self.bucket.delete("first")

    def start(self) -> None:
        options = {
            **self._ports,
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        eventually(lambda: httpx.get(f"{self.url}/status", trust_env=False), httpx.TransportError)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for port in self._ports.values():  # No option moves these.
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()
