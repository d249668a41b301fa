"""Writes to S3, for `upload` and the smoke test. The bundled server has no port on the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from lastgood.errors import LastgoodError, UsageError
from lastgood.sources.s3 import PATIENCE


def upload(content: BinaryIO, address: str) -> None:
    with _reaching(address) as (client, bucket, key):
        client.upload_fileobj(content, bucket, key)


def delete(address: str) -> None:
    with _reaching(address) as (client, bucket, key):
        client.delete_object(Bucket=bucket, Key=key)


@contextmanager
def _reaching(address: str) -> Iterator[tuple[Any, str, str]]:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    if not address.startswith("s3://") or not key or key.endswith("/"):
        raise UsageError(f"{address} is not the address of one file, such as s3://data/bike/2026-05-01.csv.")
    try:
        yield boto3.Session().client("s3", config=PATIENCE), bucket, key
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        remedy = "Check the bucket's name, that S3 runs, and that the keys may write there."
        raise LastgoodError(f"{address} could not be written: {error}. {remedy}") from None
