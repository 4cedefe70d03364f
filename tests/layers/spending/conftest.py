import pytest

from svir.layers import RedisStore, SqliteStore


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    """The path or URL of a store that processes can share."""
    if request.param == "sqlite":
        return str(tmp_path / "spend.db")
    if request.param == "cluster":
        return request.getfixturevalue("cluster")[0].url
    return request.getfixturevalue("valkey").url


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield None
    elif request.param == "sqlite":
        async with SqliteStore(tmp_path / "spend.db") as store:
            yield store
    else:
        async with RedisStore(request.getfixturevalue("valkey").url) as store:
            yield store
