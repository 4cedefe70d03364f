"""The points that tell Bedrock what to cache."""

from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.parts import PASSTHROUGH, data_of
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.common.layout import unpack

MARK = "cache_control"

_LIFETIMES = ("5m", "1h")


def add_points(body: Json, lifetime: bool | str, sections: tuple[str, ...]) -> None:
    """A body with points of its own keeps just those, since the API limits their number."""
    if lifetime not in (True, *_LIFETIMES):
        raise UnsupportedError("On Bedrock, a `cache` lasts '5m' or '1h'.", sent=False)
    contents = [turn["content"] for turn in body["messages"]]
    ends = {
        "tools": body.get("toolConfig", {}).get("tools", []),
        "system": body.get("system", []),
        "messages": contents[-1],
    }
    if not any("cachePoint" in block for each in (*ends.values(), *contents) for block in each):
        for blocks in filter(None, map(ends.get, sections)):
            blocks.append(_point(lifetime))


def points_for(holder: Any) -> list[Json]:
    """Return a cache point if a part, a tool or a system prompt has Anthropic's cache mark."""
    layout = [details for _, details in unpack("", data_of(holder).get("layout"))]
    for carried in layout if isinstance(holder, Request) else (data_of(holder), *layout):
        if mark := mapping(carried.get(PASSTHROUGH)).get(MARK):
            return [_point(mapping(mark).get("ttl"))]
    return []


def _point(lifetime: object) -> Json:
    return {
        "cachePoint": only_set(type="default", ttl=lifetime if lifetime in _LIFETIMES else None)
    }
