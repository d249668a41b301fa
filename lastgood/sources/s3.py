"""Lists, reads and writes objects in S3. The endpoint and the keys are boto3's own settings."""

import glob
import re
import shutil
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.sources import folders
from lastgood.sources.delivery import DELTA_LOG, Delivery, Listing

CLIENT_CONFIG = Config(connect_timeout=5, read_timeout=12, retries={"mode": "standard", "total_max_attempts": 2})
TRANSIENT_CODES = {"SlowDown", "RequestTimeout", "NoSuchKey", "PreconditionFailed"}


def list_objects(address: str) -> Listing:
    """List the deliveries at an S3 address: a Delta table, one object, a glob's matches, a folder's objects, or else
    the objects that have the address as a prefix."""
    bucket, _, key = address.removeprefix("s3://").partition("/")
    prefix = re.split(r"[*?[]", key)[0]
    with _explained(address):
        client = boto3.Session().client("s3", config=CLIENT_CONFIG)
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        found = {item["Key"]: item for page in pages for item in page.get("Contents", []) if item["Key"][-1] != "/"}
        log = (item for name, item in found.items() if name.startswith(f"{key.rstrip('/')}/{DELTA_LOG}/".lstrip("/")))
        if table := folders.delta_listing(address.rstrip("/"), (_delivery(client, bucket, item) for item in log)):
            return table
        names = [key] if key in found else _matching(list(found), key)
        names_in = partial(_names_in, client, prefix, sorted(found))
        folders.refuse_tables((f"{bucket}/{name}" for name in names), names_in, "s3://")
    deliveries = [_delivery(client, bucket, found[name]) for name in names]
    return Listing(deliveries, growing=True) if key in found else Listing.of_many(deliveries, glob.has_magic(key))


def _matching(names: list[str], key: str) -> list[str]:
    if glob.has_magic(key):
        return folders.outside_hidden_folders([name for name in names if fnmatchcase(name, key)], key)
    # `rides` means the folder `rides/`, and not `rides-old/` beside it.
    folder = f"{key.rstrip('/')}/" if key else ""
    inside = [name for name in names if name.startswith(folder)]
    if not inside:
        return [name for name in names if "/" not in name.removeprefix(key)]
    return folders.outside_hidden_folders(inside, f"{folder}*")


def _names_in(client: Any, listed_prefix: str, listed: list[str], folder: str) -> list[str]:
    """The keys under `folder` (bucket/path), relative to it. They come from `listed`, the sorted keys that start with
    `listed_prefix`, if that covers the folder. Otherwise S3 is asked, for one page only."""
    bucket, _, prefix = f"{folder}/".partition("/")
    if prefix.startswith(listed_prefix):
        keys = listed[bisect_left(listed, prefix) : bisect_left(listed, f"{prefix}{chr(sys.maxunicode)}")]
    else:
        keys = _first_keys(client, bucket, prefix)
    return [key.removeprefix(prefix) for key in keys]


def _first_keys(client: Any, bucket: str, prefix: str) -> list[str]:
    """One page of keys, or none where listing is not allowed: many logins are limited to one prefix, or to writing."""
    try:
        return [item["Key"] for item in client.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]
    except ClientError as error:
        if error.response["Error"].get("Code") != "AccessDenied":
            raise
        return []


def addresses_from(start: str) -> list[str]:
    """The s3:// addresses that begin with `start`: one page of them, or none if listing is not allowed."""
    bucket, _, prefix = start.removeprefix("s3://").partition("/")
    with _reaching(f"{start}*") as (client, _, _):
        return [f"s3://{bucket}/{key}" for key in _first_keys(client, bucket, prefix)]


def _delivery(client: Any, bucket: str, item: dict[str, Any]) -> Delivery:
    modified = round(item["LastModified"].timestamp() * 1000) * 10**6
    download = partial(_download, client, bucket, item["Key"])
    return Delivery(f"s3://{bucket}/{item['Key']}", modified, f"{item['Size']} {item['ETag']}", download)


def downloader() -> Callable[[str], AbstractContextManager[BinaryIO]]:
    """A function that fetches objects by their addresses, through one client."""
    client = boto3.Session().client("s3", config=CLIENT_CONFIG)
    return lambda address: _download(client, *address.removeprefix("s3://").split("/", 1))


def settings_for_deltalake(address: str) -> dict[str, str]:
    """boto3's endpoint and keys, so that deltalake does not look for its own."""
    with _explained(address):
        session = boto3.Session()
        if not (credentials := session.get_credentials()):
            raise exceptions.NoCredentialsError
        keys, client = credentials.get_frozen_credentials(), session.client("s3")
    settings = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "session_token": keys.token}
    settings |= {"region": session.region_name or "us-east-1", "allow_http": "true"}
    if not client.meta.endpoint_url.endswith(".amazonaws.com"):
        settings["endpoint_url"] = client.meta.endpoint_url
    return {f"aws_{name}": value for name, value in settings.items() if value}


@contextmanager
def _download(client: Any, bucket: str, key: str) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as file:
        with _explained(f"s3://{bucket}/{key}"):
            shutil.copyfileobj(client.get_object(Bucket=bucket, Key=key)["Body"], file, 1 << 20)
        file.seek(0)
        yield file


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound):
        raise LastgoodError(f"{address} needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from None
    except (exceptions.ParamValidationError, ValueError):
        raise UsageError(
            f"{address} is not an address such as s3://bucket/prefix, or AWS_ENDPOINT_URL is wrong."
        ) from None
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "NoSuchBucket":
            raise UsageError(f"The bucket of {address} does not exist. Check `source.path`.") from None
        if code in TRANSIENT_CODES or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise UnavailableError(f"S3 could not serve {address} ({code}). Try again.") from None
        raise LastgoodError(f"S3 refused {address} ({code}). The keys must be allowed to list and read it.") from None
    except exceptions.BotoCoreError as error:
        raise UnavailableError(f"S3 did not answer for {address} ({type(error).__name__}). Try again.") from None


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
        yield boto3.Session().client("s3", config=CLIENT_CONFIG), bucket, key
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        remedy = "Check the bucket's name, that S3 runs, and that the keys may write there."
        raise LastgoodError(f"{address} could not be written: {error}. {remedy}") from None
