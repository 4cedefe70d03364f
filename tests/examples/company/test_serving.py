import asyncio

from svir import TransportError
from svir.testing import FakeServer
from tests.support import answer, eventually
from tests.support.company import named
from tests.support.held_upstream import HeldUpstream


async def test_only_a_listed_origin_may_call_from_a_browser(company, upstream):
    company.set(CORS_ORIGINS="https://Wiki.example.com/, https://tools.example.com")
    wiki, other = {"origin": "https://wiki.example.com"}, {"origin": "https://other.example.com"}
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization, x-stainless-lang",
    }
    async with company.gateway(upstream) as http:
        allowed, denied = [
            await http.options("/v1/chat/completions", headers=asking | each)
            for each in (wiki, other)
        ]
        assert (allowed.status_code, denied.status_code) == (200, 400)
        assert "authorization" in allowed.headers["access-control-allow-headers"]
        for key, status in ((company.key, 200), ("wrong", 401)):
            reply = await company.ask(key, headers=wiki, stream=True)
            assert reply.status_code == status
            assert reply.headers["access-control-allow-origin"] == wiki["origin"]
            assert reply.headers["access-control-expose-headers"] == "*"
        assert "access-control-allow-origin" not in (await company.ask(headers=other)).headers


async def test_a_replica_that_leaves_the_file_finishes_its_answers(company, upstream, log):
    async with HeldUpstream() as leaving, company.gateway(leaving):
        leaving.hold()
        running = asyncio.create_task(company.ask(stream=True))
        await eventually(lambda: leaving.held, 30)
        company.write("replicas.json", {"gpu-2": upstream.url})
        await eventually(lambda: named("file loaded", log), 30)
        assert (await company.ask()).status_code == 200 and len(upstream.requests) == 1
        assert not named("replica drained", log)

        leaving.release()
        assert (await running).text.endswith("data: [DONE]\n\n")
        await eventually(lambda: named("replica drained", log), 30)
        assert named("replica drained", log)[0]["replica"] == "gpu-1"


async def test_a_file_with_no_usable_replica_is_refused(company, upstream, log):
    async with company.gateway(upstream):
        for replicas in ({}, {"gpu-1": "ftp://127.0.0.1"}, {"gpu-1": ""}, {"gpu-1": None}):
            log.clear()
            company.write("replicas.json", replicas)
            await eventually(lambda: named("file refused", log), 30)
            assert (await company.ask()).status_code == 200


async def test_a_draining_machine_is_not_ready_and_still_answers(company, upstream):
    async with company.gateway(upstream) as http:
        assert (await http.get("/ready")).status_code == 200
        (company.folder / "drain").touch()
        assert (await http.get("/ready")).status_code == 503
        assert (await http.get("/health")).status_code == (await company.ask()).status_code == 200


async def test_an_answer_that_breaks_is_repeated_for_a_caller_that_takes_it_whole(company):
    replies = ["At", TransportError()], answer("At noon.")
    async with FakeServer(*replies) as upstream, company.gateway(upstream):
        assert "At noon." in (await company.ask()).text
