"""The log's two forms, and the secrets that are kept out of it."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optserve_store import keys
from optserve_store.redaction import redact
from tests.service.stack import environment

JOB = "job_" + "0a" * 12

# Reports its environment in every way that a process can.
CARELESS = f"""
import logging, os, subprocess, sys, threading, warnings
from optserve_store import logs

logs.configure(sys.argv[1], "info")
text = " ".join(os.environ.values()) + " osk_" + "k" * 43

def fail():
    try:
        raise OSError(text)
    except OSError as error:
        raise ValueError("while connecting") from error

logging.getLogger("a.library").warning("%s", text)
logging.getLogger("optserve_worker").info("{JOB}, attempt 2: \\x1b[2J\\nforged")
warnings.warn(text)
threading.Thread(target=fail).start()
relay = logs.Relay()
relay.subject = "{JOB}, attempt 3"
subprocess.run(["env"], stdout=(output := relay.open()))
os.close(output)
for thread in threading.enumerate()[1:]:
    thread.join()
fail()
"""
SECRETS = {
    "OPTSERVE_API_KEY": "a-key-of-any-shape",
    "OPTSERVE_DATABASE_URL": "postgresql://user:hunter2@db/name",
    "OPTSERVE_BROKER_URL": "redis://:a%2Flong%2Fpassword@broker",
    "DECODED": "a/long/password",
    "AWS_SECRET_ACCESS_KEY": "the/aws+secret",
    "AWS_SESSION_TOKEN": "the-aws-session",
}


def careless(format: str) -> str:
    env = {name: value for name, value in environment().items() if name.endswith("PATH")} | SECRETS
    ended = subprocess.run([sys.executable, "-c", CARELESS, format], env=env, capture_output=True, text=True)
    assert not re.search("any-shape|hunter2|long.{1,3}password|aws.se|kkkk", ended.stderr)
    assert ended.stderr.count("postgresql://user:***@db/name") == 5
    return ended.stderr


def test_json_has_one_line_for_each_event_with_its_ids_and_no_secret() -> None:
    lines = list(map(json.loads, careless("json").splitlines()))
    assert {(line["job_id"], line["attempt"]) for line in lines if "job_id" in line} == {(JOB, 2), (JOB, 3)}
    assert sum("while connecting" in line.get("exception", "") for line in lines) == 2


def test_text_can_neither_steer_a_terminal_nor_forge_a_line() -> None:
    assert "\\x1b[2J\n    forged" in careless("text")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Bearer oss_" + "A-_9" * 11, "Bearer oss_***"),
        ("{'secret': 'whsec_" + "A+/9" * 8 + "=='}", "{'secret': 'whsec_***'}"),
        ("redis://:p@ss@a:1 and amqp://u:p/w@b", "redis://:***@a:1 and amqp://u:***@b"),
        ("postgresql://db/name?password=hunter2&port=1", "postgresql://db/name?password=***&port=1"),
        ("GET /a?X-Amz-Signature=0f0f", "GET /a?X-Amz-Signature=***"),
        ("DETAIL:  Failing row contains (msg_1, c2VjcmV0).", "DETAIL:  Failing row contains ***"),
        ("s3://lake/in/a@b.csv at http://127.0.0.1:8000/docs", None),
        ("send the header `Authorization: Bearer KEY`, such as whsec_$(openssl rand -base64 32)", None),
    ],
)
def test_secrets_are_known_by_their_shape(text: str, shown: str | None) -> None:
    assert redact(text) == (shown or text)


@given(st.text(), st.text())
def test_a_key_is_hidden_whatever_surrounds_it(before: str, after: str) -> None:
    key = keys.generate()
    assert key[4:] not in redact(before + key + after)
