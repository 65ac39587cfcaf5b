"""kaldiio's name for `compat.wavio`."""

import sys

from .compat import wavio
from .compat.wavio import *  # noqa: F403

sys.modules[__name__] = wavio
