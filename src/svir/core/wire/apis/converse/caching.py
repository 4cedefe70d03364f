"""The points that tell Bedrock what to cache."""

from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.values import Json
from svir.core.wire.common.fields import only_set
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.settings import MOST_CACHE_MARKS

_LIFETIMES = ("5m", "1h")


def cache_point(lifetime: object, fit: Fitting) -> Json:
    ttl = lifetime if lifetime in _LIFETIMES else None
    if ttl and not fit.profile.takes_cache_lifetime:
        ttl = None
        fit.adjust("cache lifetime")
    return {"cachePoint": only_set(type="default", ttl=ttl)}


def settle_points(body: Json, fit: Fitting) -> None:
    """Keep the last of a body's own points. If it has none, add those that `cache` asks for."""
    lifetime = fit.request.cache
    if lifetime not in (None, True, *_LIFETIMES):
        raise UnsupportedError("On Bedrock, a `cache` lasts '5m' or '1h'.", sent=False)
    tools, system = body.get("toolConfig", {}).get("tools", []), body.get("system", [])
    lists: list[list[Any]] = [tools, system, *(turn["content"] for turn in body["messages"])]
    points = [block for blocks in lists for block in blocks if "cachePoint" in block]
    if surplus := set(map(id, points[:-MOST_CACHE_MARKS])):
        fit.adjust("cache marks")
        for blocks in lists:
            blocks[:] = [block for block in blocks if id(block) not in surplus]
    if lifetime and not points:
        ends = {"tools": tools, "system": system, "messages": lists[-1]}
        for blocks in filter(None, map(ends.get, fit.profile.cache_sections)):
            blocks.append(cache_point(lifetime, fit))
