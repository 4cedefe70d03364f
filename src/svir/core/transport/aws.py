"""Where Bedrock is, and Amazon's signature on a request. botocore is imported only to sign."""

import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from svir.core.errors import AuthenticationError, ConfigError, Error
from svir.core.model.headers import Secret
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.settings import trim
from svir.core.runtime.threads import Threads
from svir.core.runtime.tracebacks import handles_credentials

_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
_DOMAINS = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
    "": "amazonaws.com",
}
_DUAL_STACK_DOMAINS = {
    "amazonaws.com": "api.aws",
    "amazonaws.com.cn": "api.amazonwebservices.com.cn",
}
_EXPIRED = ("ExpiredToken", "ExpiredTokenException")
_THREADS = 4


class Signer:
    """Signs requests with botocore's `credentials`, or with those that its own chain finds."""

    def __init__(self, credentials: Any, region: str) -> None:
        self._botocore = _botocore()
        if credentials is not None and not hasattr(credentials, "get_frozen_credentials"):
            raise ConfigError(
                "credentials must be botocore's, as from `session.get_credentials()`."
            )
        self._credentials, self._region = credentials, region
        self._threads = PerProcess(partial(Threads, _THREADS))
        self._finding = PerProcess(threading.Lock)
        self._expired_key: Secret | None = None

    def hear_of(self, error: Error, secrets: Sequence[str]) -> None:
        """If AWS calls a role's token expired, fetch another before the next signature.

        `secrets` are those that `sign` gave for the request that failed.
        """
        if secrets and error.code in _EXPIRED and hasattr(self._credentials, "_invalidate"):
            self._expired_key, error.retryable = Secret(secrets[0]), True

    async def sign(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[dict[str, str], list[str]]:
        """Return the headers to add, and every secret in them, the access key first."""
        return await self._threads.get().run(partial(self._sign, method, url, headers, body))

    @handles_credentials
    def _sign(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[dict[str, str], list[str]]:
        keys = self._current()
        added = {"x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())}
        if keys.token:
            added["x-amz-security-token"] = Secret(keys.token)
        signed = {k: v for k, v in headers.items() if k == "content-type" or k.startswith("x-amz")}
        request = self._botocore.awsrequest.AWSRequest(method, url, signed | added, body)
        request.context["timestamp"] = added["x-amz-date"]
        # These are the steps of `add_auth`, which would also log the token and the signature.
        auth = self._botocore.auth.SigV4Auth(keys, "bedrock", self._region)
        signature = auth.signature(
            auth.string_to_sign(request, auth.canonical_request(request)), request
        )
        names = auth.signed_headers(auth.headers_to_sign(request))
        added["authorization"] = Secret(
            f"AWS4-HMAC-SHA256 Credential={auth.scope(request)}, "
            f"SignedHeaders={names}, Signature={signature}"
        )
        return added, [Secret(each) for each in (keys.access_key, keys.secret_key, signature)]

    def _current(self) -> Any:
        try:
            with self._finding.get():
                self._credentials = (
                    self._credentials or self._botocore.session.get_session().get_credentials()
                )
                expired, self._expired_key = self._expired_key, None
            if expired is not None:  # botocore has no public way to say so.
                self._credentials._invalidate(str(expired))
            if self._credentials is not None:
                keys = self._credentials.get_frozen_credentials()
                return type(keys)(*(trim(each) if isinstance(each, str) else each for each in keys))
            cause = "none were found"
        except Exception as error:  # Its message may quote what a credential process printed.
            cause = type(error).__name__
        raise AuthenticationError(
            f"There are no AWS credentials to sign with ({cause}). Pass api_key= or credentials=.",
            sent=False,
        )


def resolve(
    url: str | None, region: str | None, api_key: str | None, credentials: object
) -> tuple[str, str | None, Signer | None]:
    """The URL, the key and the signer. With a URL, no credential comes from the environment."""
    if api_key and credentials is not None:
        raise ConfigError("Give Bedrock api_key or credentials, not both.")
    signs = credentials is not None
    if url is None:
        if api_key is None and not signs:
            api_key = _variable("AWS_BEARER_TOKEN_BEDROCK")
            signs = not api_key
        if not _is_on("ignore_configured_endpoint_urls", signs):
            url = _variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or _variable("AWS_ENDPOINT_URL")
    if url is not None and not signs:
        return url, api_key, None
    region = _region(region, url)
    return url or _url(region, signs), api_key, Signer(credentials, region) if signs else None


def _url(region: str, signs: bool) -> str:
    domain = next(domain for start, domain in _DOMAINS.items() if region.startswith(start))
    if _is_on("use_dualstack_endpoint", signs):
        if domain not in _DUAL_STACK_DOMAINS:
            raise ConfigError(f"svir knows no dual-stack host in {region}. Give Bedrock's URL.")
        domain = _DUAL_STACK_DOMAINS[domain]
    fips = "-fips" if _is_on("use_fips_endpoint", signs) else ""
    return f"https://bedrock-runtime{fips}.{region}.{domain}"


def _is_on(setting: str, signs: bool) -> bool:
    """Read one of AWS's switches. The profile counts if botocore is to be imported anyway."""
    value = _variable(f"AWS_{setting.upper()}") or (signs and _from_the_profile(setting))
    return str(value).lower() == "true"


def _region(given: str | None, url: str | None) -> str:
    try:
        labels = (urlsplit(trim(url)).hostname or "").split(".") if isinstance(url, str) else []
    except ValueError:
        labels = []
    region = given or next(filter(_REGION.fullmatch, labels), None)
    region = (
        region
        or _variable("AWS_REGION")
        or _variable("AWS_DEFAULT_REGION")
        or _from_the_profile("region")
    )
    if not isinstance(region, str) or not _REGION.fullmatch(region := trim(region).lower()):
        raise ConfigError("Bedrock needs a region, such as region='us-east-1', or AWS_REGION.")
    return region


def _from_the_profile(setting: str) -> Any:
    try:
        return _botocore().session.get_session().get_config_variable(setting)
    except Exception:  # There is no botocore, or no such profile.
        return None


def _variable(name: str) -> str | None:
    return trim(os.environ.get(name, "")) or None


def _botocore() -> Any:
    try:
        import botocore.auth
        import botocore.awsrequest
        import botocore.session
    except ImportError as error:
        raise ConfigError(
            "To sign requests, install svir's `aws` extra. Or pass api_key=."
        ) from error
    return botocore
