"""Filters and paging, which the services share."""

from collections.abc import Callable
from typing import TypeVar

from testbed.aws.cloud import Cloud
from testbed.aws.model import AwsError, Json

T = TypeVar("T")
Handler = Callable[[Cloud, Json], Json]


def matches(request: Json, tags: dict[str, str], fields: dict[str, str]) -> bool:
    """Every filter must match, each by any one of its values."""

    def values(name: str) -> list[str | None]:
        if name == "tag-key":
            return list(tags)
        if name.startswith("tag:"):
            return [tags.get(name.removeprefix("tag:"))]
        if name in fields:
            return [fields[name]]
        raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid")

    return all(set(values(f["Name"])) & set(f["Values"]) for f in request.get("Filters", []))


def page(cloud: Cloud, request: Json, items: list[T]) -> tuple[list[T], str | None]:
    """One page and the next token. As on AWS, a page may be shorter than was asked for."""
    size = min(cloud.page_size, request.get("MaxRecords") or request.get("MaxResults") or 50)
    start = int(request.get("NextToken") or 0)
    end = start + size
    return items[start:end], str(end) if end < len(items) else None
