"""Fitting the limit on tokens, sampling, `stop`, caching and betas."""

from svir.core.errors import UnsupportedError
from svir.core.wire.encode.fit.fitting import Fitting

BETA_HEADER = "anthropic-beta"
CACHE_MARK = "cache_control"
MOST_CACHE_MARKS = 4
HIGHEST_TEMPERATURE = 2
"""No API goes higher. A temperature above it is a mistake, which its sender should hear of."""

_MOST_EMULATED_STOPS, _LONGEST_EMULATED_STOP = 100, 1000
# Servers' own names for the limit on an answer. Most let theirs win over the usual one.
_OTHER_LIMITS = ("n_predict", "num_predict", "max_new_tokens", "max_gen_len", "maxTokens")


def fit_max_tokens(fit: Fitting) -> None:
    limit, profile = fit.request.max_tokens, fit.profile
    if limit is None:
        return
    nearest = max(min(limit, profile.most_tokens or limit), profile.least_tokens)
    if nearest != limit:
        fit.adjust("max_tokens", max_tokens=nearest)
    for name in _OTHER_LIMITS:
        if name in fit.fields:
            fit.spare[name] = fit.fields.pop(name)


def fit_sampling(fit: Fitting) -> None:
    request, profile = fit.request, fit.profile
    if request.temperature is None and request.top_p is None and request.opaque is None:
        return
    _fit_top_k(fit)
    temperature, most = fit.request.temperature, profile.most_temperature
    if temperature and most is not None and most < temperature <= HIGHEST_TEMPERATURE:
        fit.adjust("temperature", temperature=float(most))
    for name in ("temperature", "top_p"):
        if (value := getattr(fit.request, name)) is not None and _is_refused(fit, name, value):
            fit.adjust(name, **{name: None})
    for name in profile.least_while_thinking:
        if name in fit.fields and _is_refused(fit, name, fit.fields[name]):
            del fit.fields[name]
            fit.adjust(name)
    request = fit.request
    has_both = request.temperature is not None and request.top_p is not None
    if has_both and not profile.takes_temperature_with_top_p:
        # A temperature of 1 is the default, so then it is `top_p` that the caller cares about.
        name = "temperature" if request.temperature == 1 else "top_p"
        fit.adjust(name, **{name: None})


def _fit_top_k(fit: Fitting) -> None:
    # On OpenAI's APIs it is an extension, whose meaning is up to each server.
    opaque = fit.request.opaque
    if not (fit.profile.takes_top_k and opaque and opaque.api in ("messages", "gemini")):
        return
    for name in ("top_k", "topK"):
        value = fit.spare.get(name)
        if not isinstance(value, int | float) or value < 1:
            continue
        del fit.spare[name]
        if _is_refused(fit, "top_k", value):
            fit.adjust("top_k")
        else:
            fit.top_k = int(value)


def _is_refused(fit: Fitting, name: str, value: object) -> bool:
    least = fit.profile.least_while_thinking.get(name) if fit.thinks else None
    if least is not None and not (isinstance(value, int | float) and least <= value <= 1):
        return True
    return fit.profile.lacks(name)


def fit_stop_and_seed(fit: Fitting) -> None:
    """Send the stop sequences that the model takes, and leave the rest to the reply's reader."""
    request, profile = fit.request, fit.profile
    if request.seed is not None and not profile.takes_seed:
        raise _lacking(fit, "seed")
    if not request.stop:
        return
    sent = [each for each in request.stop if profile.stop_sequence.fullmatch(each)]
    sent = sent[: profile.most_stops]
    if len(sent) == len(request.stop):
        return
    emulated = set(request.stop) - {*sent, ""}
    if emulated and not fit.target.reads_reply:
        raise _lacking(fit, "stop")
    longest = max(map(len, emulated), default=0)
    if len(emulated) > _MOST_EMULATED_STOPS or longest > _LONGEST_EMULATED_STOP:
        raise UnsupportedError(
            f"This model does not take these `stop` sequences, and svir watches for at most "
            f"{_MOST_EMULATED_STOPS}, of up to {_LONGEST_EMULATED_STOP} characters each.",
            sent=False,
        )
    fit.emulation.stop = sorted(emulated)
    fit.adjust("stop", stop=tuple(sent))


def _lacking(fit: Fitting, name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The {fit.api.title()} API has no `{name}` for this model. Leave it out; a Fallback can "
        "do so in `adapt`.",
        sent=False,
    )


def fit_caching(fit: Fitting) -> None:
    """Ask for cache marks for a caller whose own API would have cached its prompt by itself."""
    if not fit.profile.cache_sections:
        return
    mark = fit.spare.pop(CACHE_MARK, None)
    key = fit.spare.pop("prompt_cache_key", None) or fit.fields.get("prompt_cache_key")
    if (mark or key) and not fit.request.cache:
        lasts_an_hour = isinstance(mark, dict) and mark.get("ttl") == "1h"
        fit.change(cache="1h" if lasts_an_hour else True)
        if not mark:
            fit.adjust("prompt_cache_key")


def cache_mark(lifetime: bool | str) -> dict[str, object]:
    """Return Anthropic's cache mark for a request's `cache`."""
    return {"type": "ephemeral"} if lifetime is True else {"type": "ephemeral", "ttl": lifetime}


def fit_betas(fit: Fitting) -> None:
    headers, profile = fit.request.headers, fit.profile
    header = headers.get(BETA_HEADER, fit.target.betas) if headers else fit.target.betas
    if not header:
        return
    asked = list(dict.fromkeys(filter(None, map(str.strip, header.split(",")))))
    renamed = dict.fromkeys(profile.renamed_betas.get(each, each) for each in asked)
    fit.betas = [
        each
        for each in renamed
        if profile.betas.fullmatch(each) and each not in profile.refused_betas
    ]
    if fit.betas != asked:
        fit.adjust(BETA_HEADER)
