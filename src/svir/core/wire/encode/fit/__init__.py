"""Fitting a request to what its model takes, before an encoder writes it.

Each step reads the model's `Profile`, never its name. It emulates what can be exact, and otherwise
uses the nearest thing that the model takes. Either way it records an adjustment, for the call's
note. A request's `extra` is never touched.
"""

from svir.core.model.request import Request
from svir.core.wire.encode.fit import formats, names, settings, thinking, tools, turns
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.encode.target import Target

# The order matters. A thinking budget must fit in `max_tokens`, and whether the model thinks
# decides which sampling settings and which `tool_choice` it takes.
_STEPS = (
    settings.fit_max_tokens,
    thinking.fit_thinking,
    settings.fit_sampling,
    settings.fit_stop_and_seed,
    settings.fit_caching,
    settings.fit_betas,
    turns.remove_billing_line,
    tools.fit_tools,
    names.fit_names,
    tools.fit_tool_choice,
    formats.fit_response_format,
    turns.fit_parts,
    turns.fit_roles,
)


def fit(request: Request, api: str, target: Target, profile: Profile) -> Fitting:
    fitting = Fitting(request, api, target, profile)
    for step in _STEPS:
        step(fitting)
    return fitting
