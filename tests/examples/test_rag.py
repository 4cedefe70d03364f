from svir.testing import FakeServer
from tests.support import run_example


async def test_it_answers_from_the_closest_files(tmp_path):
    (tmp_path / "tides.txt").write_text("High tide at Brest\r\nis at noon.", encoding="utf-8-sig")
    (tmp_path / "bread.md").write_text("Knead the dough well. " * 3000)
    (tmp_path / "empty.txt").write_text("\n")
    async with FakeServer(lambda request: "At noon.") as server:
        status, out, errors = await run_example(
            "rag", tmp_path, "High tide at Brest?", SVIR_URL=server.url
        )
    assert (status, out) == (0, "At noon.\nFrom: tides.txt bread.md\n") and "100%" in errors
    assert "High tide at Brest is at noon." in str(server.requests[-1].body)


async def test_a_folder_with_no_text_is_named(tmp_path):
    status, _, errors = await run_example("rag", tmp_path, "Why?")
    assert status == 2 and "has no .txt" in errors
