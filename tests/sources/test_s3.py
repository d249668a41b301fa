import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from lastgood.errors import UnavailableError, UsageError
from lastgood.sources.listing import list_path
from tests.support.deliveries import HEADER, counts, day, declare, take


@pytest.fixture
def server(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name, value in {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    boto3.client("s3").create_bucket(Bucket="landing")
    yield server
    backend().reset()
    server.stop()


def backend():
    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


def upload(key, text):
    backend().put_object("landing", key, text.encode())


def test_a_prefix_is_read_like_a_folder(project, server):
    upload("rides/a.csv", HEADER + day(1))
    upload("rides/_SUCCESS", "")
    upload("rides-old/a.csv", HEADER + day(9))
    declare(project, "s3://landing/rides")
    assert take(project).changed == 2
    assert take(project).changed == 0
    upload("rides/a.csv", HEADER + day(1, cnt=7))
    upload("rides/2024/b.csv", HEADER + day(2))
    take(project)
    assert counts(project) == {1: 7, 2: 1}


def test_a_listing_goes_past_the_first_thousand_objects(project, server):
    for number in range(1_100):
        upload(f"rides/{number:04}.csv", HEADER)
    assert len(list_path(project.root, "s3://landing/rides/").deliveries) == 1_100
    assert len(list_path(project.root, "s3://landing/rides/*7.csv").deliveries) == 110


def test_a_missing_bucket_is_a_mistake_and_a_stopped_server_is_worth_a_retry(project, server):
    declare(project, "s3://elsewhere/rides")
    with pytest.raises(UsageError, match="does not exist"):
        take(project)
    server.stop()
    with pytest.raises(UnavailableError, match="S3 did not answer"):
        take(project)
