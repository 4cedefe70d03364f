import json

from svir import Completion, ToolCall
from svir.testing import FakeServer
from tests.support import eventually, run_example, start_example
from tests.support.conversations import tool_loop
from tests.support.replies import SEARCH, block, message


async def test_the_scripted_agent_answers(tmp_path):
    status, out, errors = await run_example("agent", tmp_path / "chat.json")
    assert (status, errors) == (0, "")
    assert out.endswith("high tide is at 12:10 at Brest, and I saw 1 picture.\n")


async def test_a_killed_agent_goes_on_with_the_very_same_request(tmp_path):
    paused = message(*block(0, SEARCH), stop="pause_turn")
    look = ToolCall(id="c", name="webcam_look", arguments='{"port": "Brest"}')
    replies = paused, Completion(parts=[look], finish="tool_calls"), [60], "Calm."
    async with FakeServer(*replies) as server:
        variables = {"ANTHROPIC_MODEL": "m", "ANTHROPIC_BASE_URL": server.url}
        process = await start_example("agent", tmp_path / "chat.json", **variables)
        await eventually(lambda: len(server.requests) == 3, 60)
        process.kill()
        await process.communicate()
        status, out, _ = await run_example("agent", tmp_path / "chat.json", **variables)
    _, resumed, killed, again = (each.body for each in server.requests)
    assert (status, out, again) == (0, "Calm.\n", killed)
    assert resumed["messages"][1]["content"][0].items() >= SEARCH.items()
    assert again["messages"][2]["content"][0]["content"][0]["type"] == "image"
    assert json.dumps(again).count("cache_control") == 3


async def test_a_conversation_that_has_outgrown_the_window_is_cut(tmp_path):
    (path := tmp_path / "chat.json").write_text(tool_loop(40, tokens=5000).to_json())
    async with FakeServer("Calm.") as server:
        variables = {"ANTHROPIC_MODEL": "m", "ANTHROPIC_BASE_URL": server.url}
        status, out, _ = await run_example("agent", path, **variables)
    body = json.dumps(server.requests[0].body)
    assert (status, out) == (0, "Calm.\n")
    assert [each in body for each in ("Find the tide.", "<r0>", "<r39>")] == [True, False, True]
