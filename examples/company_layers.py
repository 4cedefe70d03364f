"""A company's own layers, about ten lines each. Run it to see them work on a scripted service."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping, MutableMapping

import svir
from svir import Client, Completion, EventStream, Layer, Outcome, Request, Service, Usage
from svir.layers import Router, call_with_end
from svir.testing import FakeService

EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")


def key_per_tenant(keys: Mapping[str, str]) -> Layer:
    @svir.layer
    async def tenant_key(request: Request, inner: Service) -> EventStream:
        key = keys[request.context["tenant"]]
        return await inner.call(request.with_headers({"authorization": f"Bearer {key}"}))

    return tenant_key


def spending_cap(tokens: int) -> Layer:
    """Calls that are already running may take a tenant past the cap; the next is refused."""
    spent: Counter[str] = Counter()

    @svir.layer
    async def cap(request: Request, inner: Service) -> EventStream:
        def charge(outcome: Outcome) -> None:
            usage = outcome.usage  # There is often none for a stream that was abandoned.
            spent[tenant] += usage.input + usage.output if usage else request.max_tokens or 1000

        if spent[tenant := request.context["tenant"]] >= tokens:
            raise svir.RejectedError(f"{tenant} has spent its budget.", reason="budget")
        stream = await inner.call(request)
        stream.on_end(charge)
        return stream

    return cap


@svir.layer
async def redact_emails(request: Request, inner: Service) -> EventStream:
    async def redact(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
        held = ""  # The last word, which the next piece may turn into an address.
        async for piece in pieces:
            whole_words, space, held = (held + piece).rpartition(" ")
            yield EMAIL.sub("[email]", whole_words + space)
        yield EMAIL.sub("[email]", held)

    request = request.rewrite_text(lambda text: EMAIL.sub("[email]", text))
    return (await inner.call(request)).map_text(redact)


def cache_in(answers: MutableMapping[tuple[str, str], Completion]) -> Layer:
    """Give it a bounded mapping, such as a `cachetools.TTLCache`."""

    @svir.layer
    async def cache(request: Request, inner: Service) -> EventStream:
        def keep(outcome: Outcome) -> None:
            if outcome.completion and outcome.completion.finish == "stop":
                answers[key] = outcome.completion.replace(usage=None)  # A replay uses no tokens.

        if done := answers.get(key := (request.context["tenant"], request.to_json())):
            return EventStream.of(done)
        return await call_with_end(inner, request, keep)

    return cache


async def main() -> None:
    done = Completion(
        parts=["Write to ann@example.com today."], finish="stop", usage=Usage(input=60, output=40)
    )
    vendor = FakeService(lambda request: ["Write to an", "n@exam", "ple.com today.", done])
    keys = {"acme": "key-1", "zeta": "key-2"}
    layers = [cache_in({}), spending_cap(100), redact_emails, key_per_tenant(keys)]
    async with Client(Router({"gpt-*": vendor}), layers=layers) as client:
        for tenant, prompt in [
            ("acme", "Who?"),
            ("acme", "Who?"),
            ("zeta", "Who?"),
            ("acme", "Why?"),
        ]:
            request = Request("gpt-5", context={"tenant": tenant}).user(prompt)
            try:
                text = (await client.complete(request)).text
            except svir.RejectedError as error:
                text = str(error)
            print(f"{tenant}: {text} ({len(vendor.requests)} sent)")


if __name__ == "__main__":
    asyncio.run(main())
