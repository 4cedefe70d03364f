"""Fitting `response_format`."""

import json
import re
from dataclasses import replace

from svir.core.errors import UnsupportedError
from svir.core.model.message import Message
from svir.core.model.parts import Text, data_of
from svir.core.model.schema import Schema
from svir.core.model.values import FrozenDict
from svir.core.wire.encode.fit.enforceable import enforceable
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.schemas import WRAPPER_FIELD, has_object_root, tidied, wrapped
from svir.core.wire.read.emulation import CODE_FENCE, Wrapper

_WRITE_JSON = "Answer with valid JSON only, with no other text and no code fence."
_THE_WORD_JSON = re.compile("json", re.IGNORECASE)


def fit_response_format(fit: Fitting) -> None:
    request, profile = fit.request, fit.profile
    wanted = request.response_format
    if wanted is None:
        return
    has_functions = any("native" not in data_of(tool) for tool in request.tools)
    formats = profile.formats if profile.takes_format_beside_tools or not has_functions else ()
    if isinstance(wanted, Schema):
        if "schema" not in formats or not _fit_schema(fit, wanted):
            # JSON mode always gives an object, so it cannot stand in for a list.
            _ask_in_words(fit, keeps_json_mode="json" in formats and has_object_root(wanted.schema))
    elif "json" not in formats:
        _ask_in_words(fit, keeps_json_mode=False)
    elif profile.needs_the_word_json and not _mentions_json(fit):
        if fit.api == "responses":  # It looks for the word in the input, not in the instructions.
            fit.adjust("response_format", messages=(Message.system(_WRITE_JSON), *request.messages))
        else:
            fit.instruct("response_format", _WRITE_JSON)


def _fit_schema(fit: Fitting, wanted: Schema) -> bool:
    """Put the schema in a form that the model enforces, and return whether there is one."""
    profile, request, schema = fit.profile, fit.request, wanted.schema
    if fit.api == "messages" and not fit.is_from_another_api and data_of(request).get("verbatim"):
        return True
    needs_a_wrapper = profile.needs_object_root and not has_object_root(schema)
    if needs_a_wrapper and not fit.target.reads_reply:
        return False
    schema = tidied(wrapped(schema) if needs_a_wrapper else schema, profile)
    if schema is not wanted.schema:
        fit.adjust("response_format")
    if fit.api == "messages" or profile.is_claude:
        try:
            schema = enforceable(schema, wanted.name)
        except UnsupportedError:
            # A program that chose the model and asked for a guarantee should hear that it has none.
            if wanted.strict and request.opaque is None:
                raise
            return False
    if needs_a_wrapper:
        fit.emulation.wrapper = Wrapper((f'{{"{WRAPPER_FIELD}":',), "}")
    if schema is not wanted.schema:
        fit.change(response_format=replace(wanted, schema=FrozenDict(schema)))
    return True


def _ask_in_words(fit: Fitting, *, keeps_json_mode: bool) -> None:
    wanted, instruction = fit.request.response_format, _WRITE_JSON
    if isinstance(wanted, Schema):
        schema = json.dumps(wanted.schema, ensure_ascii=False)
        instruction += f" It must match this JSON Schema:\n{schema}"
    fit.instruct("response_format", instruction)
    fit.change(response_format="json" if keeps_json_mode else None)
    fit.emulation.wrapper = CODE_FENCE


def _mentions_json(fit: Fitting) -> bool:
    parts = (part for message in fit.request.messages for part in message.parts)
    texts = [part.text for part in parts if isinstance(part, Text)]
    if fit.api != "responses":
        texts.append(fit.request.system or "")
    return any(map(_THE_WORD_JSON.search, texts))
