"""kaldiio's name for `compat.utils`."""

import sys

from .compat import utils
from .compat.utils import *  # noqa: F403

sys.modules[__name__] = utils
