"""Fitting the conversation: its roles, its ending, and parts that came in another API's form."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from svir.core.model.attachments import Image
from svir.core.model.message import Message, parts_of
from svir.core.model.parts import PASSTHROUGH, Native, Part, Text, ToolCall, ToolResult
from svir.core.wire.common.fields import mapping
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.natives import portable
from svir.core.wire.encode.history import GO_ON

_BILLING_LINE = re.compile(r"x-anthropic-billing-header:[^\n]*\n*")
_NO_IMAGE = "[The tool returned an image, which this model cannot read.]"


def remove_billing_line(fit: Fitting) -> None:
    """Claude Code's first line changes with each turn, which defeats other vendors' caches."""
    if fit.profile.takes_billing_line or not _BILLING_LINE.match(fit.request.system or ""):
        return
    (first, details), *others = fit.system_blocks()
    rest = _BILLING_LINE.sub("", first, count=1)
    fit.set_system("billing line", [(rest, details), *others] if rest else others)


def fit_parts(fit: Fitting) -> None:
    if _may_need_fitting(parts_of(fit.request.messages)):
        fit.change(messages=tuple(_with_fitted_parts(fit, each) for each in fit.request.messages))


def _may_need_fitting(parts: Iterable[Part]) -> bool:
    for part in parts:
        if type(part) is Native or (type(part) is ToolResult and part.attachments):
            return True
    return False


def _with_fitted_parts(fit: Fitting, message: Message) -> Message:
    if message.role == "assistant" or not _may_need_fitting(message.parts):
        return message
    parts = [
        _fitted_result(fit, part)
        if isinstance(part, ToolResult)
        else portable(fit, part)
        if message.role != "tool"
        else part
        for part in message.parts
    ]
    return replace(message, parts=parts)


def _fitted_result(fit: Fitting, result: ToolResult) -> ToolResult:
    texts, attachments = [result.content], list[Part]()
    for attachment in result.attachments:
        part = portable(fit, attachment)
        if isinstance(part, Image) and not fit.profile.takes_images_from_tools:
            part = Text(_NO_IMAGE)
            fit.adjust("images")
        if isinstance(part, Text):
            texts.append(part.text)
        else:
            attachments.append(part)
    return replace(result, content="\n".join(filter(None, texts)), attachments=tuple(attachments))


def fit_roles(fit: Fitting) -> None:
    profile = fit.profile
    if profile.system_turns != "anywhere":
        _make_system_turns_the_users(fit)
    if profile.needs_alternating_turns:
        joined = tuple(_with_neighbours_joined(fit.request.messages))
        if len(joined) < len(fit.request.messages):
            fit.adjust("turns", messages=joined)
    messages = fit.request.messages
    refuses_prefill = not profile.takes_prefill or (profile.is_claude and fit.thinks)
    if refuses_prefill and messages and _is_prefill(messages[-1]):
        fit.adjust("prefill", messages=(*messages, Message.user(GO_ON)))


def _make_system_turns_the_users(fit: Fitting) -> None:
    request = fit.request
    if any(message.role == "system" and message.parts for message in request.messages):
        messages = tuple(
            _as_the_users(message) if message.role == "system" and message.parts else message
            for message in request.messages
        )
        fit.adjust("system turns", messages=messages)
    if fit.profile.system_turns == "none" and request.system:
        messages = (Message.user(request.system), *fit.request.messages)
        fit.adjust("system turns", system=None, messages=messages)


def _as_the_users(message: Message) -> Message:
    opaque = message.opaque
    if opaque is not None:  # Its passthrough fields may have the role "developer".
        fields = {k: v for k, v in mapping(opaque.data.get(PASSTHROUGH)).items() if k != "role"}
        opaque = replace(opaque, data={**opaque.data, PASSTHROUGH: fields})
    return replace(message, role="user", opaque=opaque)


def _with_neighbours_joined(messages: Sequence[Message]) -> Iterator[Message]:
    for _, neighbours in groupby(messages, lambda message: message.role):
        run = list(neighbours)
        yield replace(run[0], parts=[part for message in run for part in message.parts])


def _is_prefill(message: Message) -> bool:
    """A turn with calls or a server tool's blocks is one that is to be resumed."""
    is_resumed = any(isinstance(part, ToolCall | Native) for part in message.parts)
    return message.role == "assistant" and bool(message.parts) and not is_resumed
