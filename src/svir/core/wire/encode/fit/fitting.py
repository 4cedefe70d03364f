"""A request while it is being fitted to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from svir.core.model.layout import TextBlock, pack, unpack
from svir.core.model.parts import PASSTHROUGH, data_of
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.common.fields import mapping
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.encode.target import Target
from svir.core.wire.read.emulation import Emulation

GENERATION_CONFIG = "generationConfig"
OPTIONS_WITHIN_FIELDS = ("verbosity", "summary", "display")
"""Settings that stand inside a passthrough field, and that a model may lack by themselves."""


class Fitting:
    """The request as it will be sent, and the settings that `Request` has no field for.

    Attributes:
        fields: The passthrough fields that go into the body.
        spare: The passthrough fields that cannot, because they are another API's or the model
            refuses them. A step takes out those that it finds a counterpart for.
        generation_fields: Those of `fields` that belong in Gemini's `generationConfig`.
        effort: The effort to send.
        thinks: Whether the model will think.
        thinking: Anthropic's `thinking`, on the APIs that take it.
        thinking_budget: Gemini's budget, which goes in place of the effort.
        shows_thinking: Whether to ask for the model's thoughts, or None to say nothing.
        switches: The model's own fields that turn its thinking on or off.
        betas: The Anthropic betas to ask for.
        adjusted: The names of what was changed, as the keys of a dict, to keep their order.
        emulation: What the reader of the reply must do in the model's place.
        streams: Whether to ask for a stream, or else for a whole answer.
    """

    def __init__(self, request: Request, api: str, target: Target, profile: Profile) -> None:
        self.request, self.api, self.target, self.profile = request, api, target, profile
        self.is_from_another_api = request.opaque is not None and request.opaque.api != api
        self.fields: Json = {}
        self.generation_fields: Json = {}
        self.spare: Json = {}
        self.effort = request.effort
        self.thinks = False
        self.thinking: Mapping[str, Any] | None = None
        self.thinking_budget: int | None = None
        self.shows_thinking: bool | None = None
        self.switches: Mapping[str, Any] = {}
        self.top_k: object = None
        self.one_call_at_a_time = False
        self.betas: list[str] = []
        self.renamed_tools: Mapping[str, str] = {}
        self.adjusted: dict[str, None] = {}
        self.emulation = Emulation()
        self.streams = True
        if request.opaque is not None:
            self._sort_passthrough_fields(dict(mapping(data_of(request).get(PASSTHROUGH))))

    def _sort_passthrough_fields(self, fields: Json) -> None:
        generation = mapping(fields.get(GENERATION_CONFIG))
        if generation:
            del fields[GENERATION_CONFIG]
        for given, kept in ((fields, self.fields), (generation, self.generation_fields)):
            for name, value in given.items():
                is_foreign = self.is_from_another_api and name not in self.profile.shared_fields
                is_spare = is_foreign or self.profile.lacks(name)
                if is_spare:
                    self.spare[name] = value
                else:
                    kept[name] = self._without_refused_options(value)

    def _without_refused_options(self, value: object) -> object:
        options = mapping(value)
        refused = [n for n in OPTIONS_WITHIN_FIELDS if n in options and self.profile.lacks(n)]
        self.adjusted |= dict.fromkeys(refused)
        return {k: v for k, v in options.items() if k not in refused} if refused else value

    @property
    def forces_a_call(self) -> bool:
        return self.request.tool_choice not in (None, "auto", "none")

    def adjust(self, what: str, **changes: object) -> None:
        """Record an adjustment, and make any changes that it needs to the request's fields."""
        self.adjusted[what] = None
        if changes:
            self.change(**changes)

    def change(self, **changes: object) -> None:
        self.request = self.request._with_checked(**changes)

    def system_blocks(self) -> list[TextBlock]:
        system = self.request.system
        return unpack(system, data_of(self.request).get("layout")) if system else []

    def set_system(self, what: str, blocks: Sequence[TextBlock]) -> None:
        """Replace the system prompt. Each block keeps its details, such as a cache mark."""
        text, layout = pack(blocks)
        opaque = self.request.opaque
        if opaque is not None and "layout" in opaque.data:
            opaque = replace(opaque, data={**opaque.data, "layout": layout})
        self.adjust(what, system=text or None, opaque=opaque)

    def instruct(self, what: str, instruction: str) -> None:
        """Ask in the system prompt for what the model cannot be made to do by a setting."""
        self.set_system(what, [*self.system_blocks(), (instruction, {})])


def number_in(setting: object, name: str) -> float | None:
    value = setting.get(name) if isinstance(setting, Mapping) else None
    return value if isinstance(value, int | float) else None
