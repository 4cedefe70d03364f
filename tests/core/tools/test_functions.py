import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING

import pydantic
import pytest

from svir import Image, InvalidDataError, Tool, ToolCall, Tools

if TYPE_CHECKING:
    from sqlite3 import Connection

GIF = Image.from_bytes(b"GIF89a", "image/gif")


async def run(function, **arguments):
    tools = Tools(function)
    [result] = await tools.run(
        [ToolCall(id="c", name=tools[0].name, arguments=json.dumps(arguments))]
    )
    return result


@pytest.mark.parametrize(("value", "content"), [(GIF, ""), (["Now:", GIF, "Calm."], "Now:\nCalm.")])
async def test_a_function_may_return_attachments(value, content):
    def webcam():
        return value

    result = await run(webcam)
    assert (result.content, result.attachments) == (content, (GIF,))


async def test_an_attachment_never_becomes_base64_text():
    def webcam():
        return {"pictures": [GIF]}

    with pytest.raises(InvalidDataError, match="attachment inside"):
        await run(webcam)


async def test_a_pydantic_field_as_a_default_describes_bounds_and_defaults():
    def book(
        pier: str = pydantic.Field(description="Where."), seats: int = pydantic.Field(2, ge=1)
    ):
        return f"{pier} {seats}"

    schema = Tool.from_function(book).schema
    assert (schema["required"], schema["properties"]["pier"]["description"]) == (["pier"], "Where.")
    assert (await run(book, pier="A")).content == "A 2"
    assert (await run(book, pier="A", seats=0)).is_error


async def test_only_what_the_model_sees_must_have_a_type_at_run_time():
    def parent(file: "Path", db: "Connection") -> "Connection":
        return [file.parent]

    assert (await run(functools.partial(parent, db=None), file="a/b")).content == '["a"]'


async def test_a_result_has_its_aliases():
    class Trip(pydantic.BaseModel):
        origin: str = pydantic.Field(alias="from")

    def echo(trip: Trip):
        return trip

    assert (await run(echo, trip={"from": "A"})).content == '{"from":"A"}'


@pytest.mark.parametrize(
    "docstring",
    [
        "Args:\n        pier: Where\n            to board.\n    ",
        "Book it.\n\n    Arguments:\n        pier (str): Where to board.\n    ",
        "Book it.\n\n    @param pier: Where to board.\n    ",
    ],
)
def test_an_arguments_description_is_found_in_any_style(docstring):
    def book(pier: str): ...

    book.__doc__ = docstring
    tool = Tool.from_function(book)
    assert tool.schema["properties"]["pier"]["description"] == "Where to board."
    assert tool.description in ("", "Book it.")
