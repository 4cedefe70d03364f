import asyncio
import math
import random
import tracemalloc
from collections import Counter

import pytest

from svir import (
    Client,
    ConfigError,
    Document,
    Image,
    Message,
    Reasoning,
    Request,
    TextFile,
    Tool,
    ToolCall,
)
from svir.layers import Balance, PromptPrefix
from svir.testing import FakeService
from tests.support import prefix_routing, recordings
from tests.support.prefix_routing import Traffic, play

SYSTEM = "You know the tides. " * 500
BASE = Request("m", system=SYSTEM)


def text(seed, length=10_000):
    return random.Random(seed).randbytes(length // 2).hex()


def trained(make_request=lambda n: BASE.user(f"Question {n}")):
    key = PromptPrefix()
    for number in range(20):
        key(make_request(number))
    return key


async def test_a_common_system_prompt_does_not_send_everything_to_one_replica():
    services = [FakeService(lambda request, name=name: name) for name in "abcd"]
    client = Client(Balance(services, key=PromptPrefix()))
    counts = Counter([(await client.complete(BASE.user(f"Port {n}?"))).text for n in range(200)])
    assert len(counts) == 4 and max(counts.values()) < 75


def test_a_conversation_keeps_its_key_in_workers_that_saw_other_traffic():
    workers = [trained(lambda n, w=w: BASE.user(f"{w} {n}")) for w in range(3)]
    request, keys = BASE.user("When is high tide?"), set()
    for turn in range(30):
        keys.add(workers[turn % 3](request))
        request = request.assistant(text(turn, 300)).user("And then?")
    assert len(keys) == 1 and workers[0](BASE.user("When is low tide?")) not in keys


@pytest.mark.parametrize(
    "ask",
    [
        lambda content, question: BASE.user(content + question),
        lambda content, question: BASE.user(content).assistant("I have read it.").user(question),
        lambda content, question: BASE.user(TextFile.from_bytes(content.encode(), "a"), question),
        lambda content, question: BASE.user(Document.from_bytes(content.encode(), "a"), question),
        lambda content, question: BASE.user(Image.from_url(f"https://a.test/{content}"), question),
    ],
)
def test_questions_about_one_document_among_many_share_a_key(ask):
    key, documents = trained(), [text(number) for number in range(40)]
    keys = {(n % 40, key(ask(documents[n % 40], f"Question {n}"))) for n in range(480)}
    assert len(keys) == len({each for _, each in keys}) == 40


def test_a_document_is_spread_out_only_while_it_has_much_of_the_traffic():
    key, document = trained(), BASE.user(text(0))
    quiet_key = key(document.user("First"))
    assert len({key(document.user(f"Question {n}")) for n in range(50)}) > 30
    for number in range(1000):
        key(BASE.user(f"Other {number}"))
    assert key(document.user("Last")) == quiet_key


def test_agents_with_a_long_common_head_each_get_a_key_of_their_own():
    tools = [Tool(f"tool_{n}", description=text(n, 2000)) for n in range(12)]
    head = BASE.replace(tools=tools).user(text(0))

    def step(request, id):
        call = ToolCall(id=id, name="tool_0", arguments="{}")
        turn = Message(role="assistant", parts=[call])
        return request.message(turn).message(Message.tool_result(id, text(id, 500)))

    key = trained(lambda n: step(head, f"warm {n}"))
    agents, keys = [head] * 5, set()
    for turn in range(10):
        agents = [step(request, f"{agent} {turn}") for agent, request in enumerate(agents)]
        keys |= {(agent, key(request)) for agent, request in enumerate(agents)}
    assert len(keys) == len({each for _, each in keys}) == 5
    assert key(head) is None


def test_settings_headers_and_reasoning_do_not_count():
    key, request = PromptPrefix(), Request("m").user("When is high tide?")
    changed = request.replace(model="other", temperature=1, cache=True, context={"team": "maps"})
    assert key(changed.with_headers({"x-team": "maps"})) == key(request)

    def answered(*parts):
        return BASE.message(Message(role="assistant", parts=parts))

    key = trained()
    assert key(answered(Reasoning("Hm.", source="think"), "Noon.")) == key(answered("Noon."))


def test_cache_marks_do_not_count():
    def from_wire(mark, question):
        result = {"type": "search_result", "source": "a", "title": question, "content": []}
        body = {
            "model": "m",
            "max_tokens": 9,
            "tools": [{"name": "tide", "input_schema": {"type": "object"}, **mark}],
            "system": [{"type": "text", "text": SYSTEM, **mark}],
            "messages": [{"role": "user", "content": [{**result, **mark}]}],
        }
        return Request.from_wire("messages", body)

    key = trained(lambda n: from_wire({}, str(n)))
    marked = key(from_wire({"cache_control": {"type": "ephemeral"}}, "Brest"))
    assert marked == key(from_wire({}, "Brest")) != key(from_wire({}, "Cork"))


def test_unusual_requests_get_a_key_or_none_and_no_file_is_read():
    key = PromptPrefix()
    assert key(Request("m")) is None
    assert key(Request("m", operation="embeddings").user("tide")) is None
    assert key(Request("m").user("half a pair: \ud83c", Image.from_path("missing.png")))
    assert key(Request("m", tools=[Tool("tide", description="half a pair: \ud83c")]))
    assert key(Request("m").user(TextFile.from_path("missing.txt")))


@pytest.mark.parametrize(("slack", "most"), [(None, 8), (0, 5)])
async def test_the_default_slack_is_three(slack, most):
    services = [FakeService(lambda request: ["a", math.inf]) for _ in range(4)]
    async with Client(Balance(services, key=PromptPrefix(), slack=slack)) as client:
        streams = await asyncio.gather(*(client.stream(BASE) for _ in range(16)))
        assert (len(streams), max(len(each.requests) for each in services)) == (16, most)


def test_the_class_itself_is_refused_as_a_key():
    with pytest.raises(ConfigError, match=r"PromptPrefix\(\)"):
        Balance([FakeService()], key=PromptPrefix)


@pytest.mark.simulation
def test_its_memory_stops_growing():
    key, rest = PromptPrefix(), Message.user(*"a" * 600)
    tracemalloc.start()
    try:
        for number in range(180):
            key(Request("m", system=str(number), messages=[rest]))
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.simulation
@pytest.mark.parametrize(
    "make_traffic",
    [lambda: prefix_routing.documents(1000), lambda: prefix_routing.agents(600, pause=2)],
    ids=["documents", "agents"],
)
async def test_four_workers_get_nearly_every_possible_hit(make_traffic):
    score = await play(make_traffic(), PromptPrefix, workers=4)
    # Much of so short a run is warm-up, with cold caches and few streams to spread.
    assert score.hits >= 0.93 and score.busiest <= 2.5


@pytest.mark.simulation
@pytest.mark.recordings
async def test_four_workers_get_nearly_every_hit_on_the_start_of_a_real_trace():
    if not (path := recordings("traces") / "conversation.jsonl.gz").exists():
        pytest.skip("SVIR_RECORDINGS has no traces/conversation.jsonl.gz.")
    traffic = Traffic(prefix_routing.read_trace(path)[:2000], prefix_routing.as_one_turn)
    score = await play(traffic, PromptPrefix, workers=4)
    assert score.hits >= 0.95 and score.busiest <= 2
