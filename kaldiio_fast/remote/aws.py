"""S3's settings: `storage_options`, then the AWS variables, then a profile."""

from __future__ import annotations

import configparser
import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ..importing import import_extra
from ..threads import Lock

_OTHER_NAMES = {  # as s3fs and boto3 have them
    "anon": "skip_signature",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "region_name": "region",
    "profile_name": "profile",
}
_KEYS = "access_key_id", "secret_access_key", "session_token"
_KEYS_FROM_ELSEWHERE = {"role_arn", "credential_process", "sso_session", "sso_start_url"}
_hiding = Lock()


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AWS_{name}") for name in names)), None)


def _profile(name: str) -> dict[str, str] | None:
    found = None
    for path, sections in (
        (_variable("CONFIG_FILE") or "~/.aws/config", [f"profile {name}", name]),
        (_variable("SHARED_CREDENTIALS_FILE") or "~/.aws/credentials", [name]),
    ):
        parser: Any = configparser.RawConfigParser(strict=False)
        try:
            parser.read(os.path.expanduser(path), "utf-8-sig")
        except (configparser.Error, UnicodeError):
            parser = None  # its message would quote the line
        if parser is None:
            raise ValueError(f"{path} is not a valid file of AWS profiles")
        for section in filter(parser.has_section, sections):
            found = (found or {}) | dict(parser[section])
    return found


def _keys_of(name: str, profile: dict[str, str]) -> dict[str, Any]:
    if _KEYS_FROM_ELSEWHERE.isdisjoint(profile):
        return {key: profile[f"aws_{key}"] for key in _KEYS if f"aws_{key}" in profile}
    session = import_extra("boto3", f"The AWS profile {name!r}").Session(profile_name=name)
    # boto3 renews keys while they have at least ten minutes left.
    provider = import_extra("obstore.auth.boto3").Boto3CredentialProvider
    return {"credential_provider": provider(session, ttl=timedelta(minutes=9))}


def s3_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return obstore's keywords."""
    options = {}
    for name, value in given.items():
        name = name.lower().removeprefix("aws_")
        if value is not None:
            options[_OTHER_NAMES.get(name, name)] = value
    chosen = options.pop("profile", None)
    named = chosen or _variable("PROFILE", "DEFAULT_PROFILE")
    if (profile := _profile(named or "default")) is None and named:
        raise ValueError(f"there is no AWS profile {named!r}")
    profile = profile or {}
    unsigned = str(options.get("skip_signature", _variable("SKIP_SIGNATURE"))).lower() == "true"
    settled = unsigned or "access_key_id" in options or "credential_provider" in options
    if not settled and (chosen or not _variable("ACCESS_KEY_ID", "WEB_IDENTITY_TOKEN_FILE")):
        options |= _keys_of(named or "default", profile)
    if _variable("SESSION_TOKEN") and options.keys() & set(_KEYS) == set(_KEYS[:2]):
        # obstore would send the environment's token along with these other keys.
        keys = {key: options.pop(key) for key in _KEYS[:2]} | {"token": None, "expires_at": None}
        options["credential_provider"] = lambda: keys
    if "region" in profile and not _variable("REGION", "DEFAULT_REGION"):
        options.setdefault("region", profile["region"])
    endpoint = (
        options.get("endpoint")
        or _variable("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        or profile.get("endpoint_url")
    )
    if endpoint:
        options["endpoint"] = endpoint
    return options


def s3_client_settings() -> dict[str, Any]:
    """Once obstore is given any client option, it reads none from the environment."""
    found: dict[str, Any] = {}
    for name in ("allow_http", "allow_invalid_certificates", "proxy_url", "proxy_excludes"):
        if value := _variable(name.upper()):
            found[name] = value
    if path := _variable("CA_BUNDLE"):
        with open(os.path.expanduser(path), "rb") as bundle:
            found["root_certificate"] = bundle.read()
    return found


@contextlib.contextmanager
def endpoint_in_force(endpoint: str | None) -> Iterator[None]:
    """obstore puts this variable before any option, so it is hidden while a store is made."""
    name = "AWS_ENDPOINT_URL_S3"
    if (value := os.environ.get(name)) is None or endpoint in (None, value):
        yield
        return
    with _hiding.held:
        os.unsetenv(name)
        try:
            yield
        finally:
            os.putenv(name, value)
