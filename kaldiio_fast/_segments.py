"""Names in the pickles of release 0.1.0."""

from .table.segments import Segment as _Segment  # noqa: F401
from .table.segments import Segments  # noqa: F401
