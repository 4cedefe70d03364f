"""A company's own layers, about ten lines each, beside two built-in ones, on a scripted service."""

import asyncio
from collections import Counter
from collections.abc import Mapping

import svir
from svir import Client, Completion, EventStream, Layer, Outcome, Request, Service, Usage
from svir.layers import Cache, Guard, Router
from svir.testing import FakeService


def key_per_tenant(keys: Mapping[str, str]) -> Layer:
    @svir.layer
    async def tenant_key(request: Request, inner: Service) -> EventStream:
        key = keys[request.context["tenant"]]
        return await inner.call(request.with_headers({"authorization": f"Bearer {key}"}))

    return tenant_key


def spending_cap(tokens: int) -> Layer:
    """Refuse a tenant that has used `tokens`. Calls that are already running may pass the cap."""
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


async def main() -> None:
    done = Completion(
        parts=["Write to ann@example.com today."], finish="stop", usage=Usage(input=60, output=40)
    )
    vendor = FakeService(lambda request: ["Write to an", "n@exam", "ple.com today.", done])
    keys = {"acme": "key-1", "zeta": "key-2"}
    # The cache keeps tenants apart by their context, and a hit never reaches the cap inside it.
    layers: list[Layer] = [Guard(action="redact"), Cache(), spending_cap(100), key_per_tenant(keys)]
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
