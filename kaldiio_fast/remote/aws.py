"""S3's settings and keys: from `storage_options`, then the AWS variables, then botocore."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import AccessDenied, TransientError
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
_KEY_NAMES = "access_key_id", "secret_access_key", "session_token"
_LOOK_SECONDS = 60  # between looks for new keys; botocore renews them 15 minutes before they expire
_RENEWAL_SECONDS = 300  # before they expire, a `credential_provider` is asked for new keys
_PAUSE_SECONDS = 1  # at least, between attempts at renewing keys that are still accepted


def variable(*names: str) -> str | None:
    """Return the first of these AWS variables that is set."""
    return next(filter(None, (os.environ.get(f"AWS_{name}") for name in names)), None)


def _in_obstores_words(given: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for name, value in {**(given.get("config") or {}), **given, "config": None}.items():
        name = name.lower().removeprefix("aws_")
        if value is not None:
            options[_OTHER_NAMES.get(name, name)] = value
    return options


def overruling_variable(given: Mapping[str, Any]) -> str | None:
    """Return the variable that obstore would follow in place of the caller's endpoint, if any."""
    preferred, wanted = variable("ENDPOINT_URL_S3"), _in_obstores_words(given).get("endpoint")
    return "AWS_ENDPOINT_URL_S3" if preferred and wanted and preferred != wanted else None


def profile_files() -> list[tuple[int, int, int]]:
    """Return what tells one state of AWS's files from another. It is empty if there are none."""
    states = []
    for name, usual in ("CONFIG_FILE", "config"), ("SHARED_CREDENTIALS_FILE", "credentials"):
        with contextlib.suppress(OSError):
            path = os.path.expandvars(variable(name) or f"~/.aws/{usual}")
            if (facts := os.stat(os.path.expanduser(path))).st_size:
                states.append((facts.st_ino, facts.st_size, facts.st_mtime_ns))
    return states


def _open_session(profile: str | None) -> Any:
    """Return a botocore session that has read the files as they are now."""
    session = import_extra("botocore.session", "S3").Session(profile=profile)
    errors = import_extra("botocore.exceptions")
    try:
        session.get_scoped_config()
        return session
    except errors.ProfileNotFound:
        reason = f"there is no AWS profile {session.profile!r}"
    except errors.ConfigParseError as error:
        reason = f"{error.kwargs['path']} is not a valid file of AWS profiles"
    raise ValueError(reason)  # out here it has no context, which would quote a line of the file


def s3_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options by obstore's names, with what the environment and the profile add."""
    options, profile, service = _in_obstores_words(given), {}, {}
    if profile_files() or "profile" in options or variable("PROFILE", "DEFAULT_PROFILE"):
        session = _open_session(options.get("profile"))
        profile = session.get_scoped_config()
        service = session.full_config.get("services", {}).get(profile.get("services"), {})
    found = {
        "region": variable("REGION", "DEFAULT_REGION") or profile.get("region"),
        "endpoint": variable("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        or service.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url"),
        "ca_bundle": variable("CA_BUNDLE") or profile.get("ca_bundle"),
        "skip_signature": variable("SKIP_SIGNATURE"),
        "metadata_endpoint": variable("METADATA_ENDPOINT"),
    }
    provided = getattr(options.get("credential_provider"), "config", None) or {}
    return {name: value for name, value in found.items() if value} | dict(provided) | options


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "<AWS keys>"


class RenewedKeys:
    """The keys of one client, which are fetched again when they are due or have been refused.

    It takes the options that say where they come from out of `options`.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self._given = [options.pop(name, None) for name in _KEY_NAMES]
        if any(self._given) and not all(self._given[:2]):
            raise ValueError("the storage options need both access_key_id and secret_access_key")
        self._provider = options.pop("credential_provider", None)
        self._profile = options.pop("profile", None)
        self._metadata_endpoint = options.pop("metadata_endpoint", None)
        self._keys: Keys | None = None
        self._session: Any = None
        self._files: object = None  # as the session read them
        self._due, self._lock = -math.inf, Lock()

    def current(self, refused: Keys | None = None) -> Keys:
        """Return the keys to sign with. They are the `refused` ones only if there are no others."""
        with self._lock.held:
            if self._keys and self._keys != refused and time.monotonic() < self._due:
                return self._keys
            failure = None
            try:
                self._keys, seconds = self._fetch()
            except Exception as error:
                failure, seconds = self._explained(error), 0
            if failure and self._keys in (None, refused):
                raise failure  # out here it has no context, which could quote a secret
            assert self._keys
            self._due = time.monotonic() + max(seconds, _PAUSE_SECONDS)
            return self._keys

    def _fetch(self) -> tuple[Keys, float]:
        """Return the keys as they are now, and for how many seconds they may be used unasked."""
        if self._provider:
            found = self._provider()
            keys = Keys(found["access_key_id"], found["secret_access_key"], found.get("token"))
            expiry = found["expires_at"].timestamp() if found.get("expires_at") else math.inf
            return keys, expiry - time.time() - _RENEWAL_SECONDS
        if self._given[0]:
            return Keys(*self._given), math.inf
        key, secret, token = (variable(name.upper()) for name in _KEY_NAMES)
        if key and secret and not self._profile:
            return Keys(key, secret, token), _LOOK_SECONDS
        if (files := profile_files()) != self._files:
            self._session, self._files = _open_session(self._profile), files
            if endpoint := self._metadata_endpoint:
                self._session.set_config_variable("ec2_metadata_service_endpoint", endpoint)
        if (credentials := self._session.get_credentials()) is None:
            raise AccessDenied("no credentials were found; give some, or skip_signature")
        found = credentials.get_frozen_credentials()
        return Keys(found.access_key, found.secret_key, found.token), _LOOK_SECONDS

    def _explained(self, error: Exception) -> Exception:
        """Return our error for a failure to get keys, whose own words may quote a secret."""
        if isinstance(error, (AccessDenied, ImportError)) and not self._keys:
            return error
        source = "the credential_provider" if self._provider else "botocore"
        reason = f"{source} could not get AWS keys ({type(error).__name__})"
        # botocore's and urllib3's errors of the network have names such as EndpointConnectionError.
        kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
        if self._keys or "Connection" in kinds or "Timeout" in kinds:
            return TransientError(reason)
        return AccessDenied(f"{reason}; check the profile, or log in again")
