"""The S3 client. Each machine resolves its own credentials, so none is sent to another."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import aiohttp
import s3fs
from botocore.exceptions import BotoCoreError, ClientError

from veilmatch.errors import DataError

MAX_ATTEMPTS = 20  # with botocore's backoff, this outlasts an outage of about two minutes
PROBE_ATTEMPTS = 3  # for the first request, so that a wrong endpoint fails in seconds
NETWORK_ERRORS = (ConnectionError, TimeoutError, aiohttp.ClientError)


def disable_instance_metadata() -> None:
    """Prevent requests to the EC2 metadata service, unless the user has opted in."""
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class S3Client(s3fs.S3FileSystem):
    """fsspec caches instances by their arguments, and rebuilds them when they are unpickled."""

    connect_timeout = 15
    read_timeout = 60

    def __init__(self, max_attempts: int = MAX_ATTEMPTS, anonymous: bool = False) -> None:
        disable_instance_metadata()
        retries = {"mode": "standard", "total_max_attempts": max_attempts}
        super().__init__(anonymous, config_kwargs={"retries": retries}, use_listings_cache=False)


def list_objects(
    bucket: str, prefix: str, request: Callable[..., Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the objects under `prefix` a page at a time; `find` would hold millions in memory."""
    request = request or partial(S3Client().call_s3, Bucket=bucket)
    page = request("list_objects_v2", Prefix=prefix)
    while True:
        yield from (item for item in page.get("Contents", []) if not item["Key"].endswith("/"))
        if not page.get("IsTruncated"):
            return
        token = page["NextContinuationToken"]
        page = request("list_objects_v2", Prefix=prefix, ContinuationToken=token)


@contextmanager
def translate_s3_errors(url: str, remedy: str) -> Iterator[None]:
    """Raise DataError with only a failure's code: the full message can quote keys and endpoints."""
    try:
        yield
    except (OSError, ValueError, BotoCoreError, ClientError, aiohttp.ClientError) as error:
        if isinstance(original := error.__cause__ or error, ClientError):
            cause = f"the server returned {original.response['Error'].get('Code')}"
        elif isinstance(error, OSError) and error.errno and not isinstance(error, NETWORK_ERRORS):
            raise  # a local disk error
        else:
            cause = f"the transfer failed ({type(error).__name__})"
        raise DataError(f"{url}: {cause}. {remedy}") from None
