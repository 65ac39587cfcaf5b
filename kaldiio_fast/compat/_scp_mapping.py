"""Names in the pickles of release 0.1.0."""

from typing import Any

from .scp_mapping import Locations, ScpMapping  # noqa: F401


class _Locations(Locations):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, table=state.get("table", state.get("locator")))
