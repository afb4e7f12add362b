"""Which kind of system this is. The other modules of this folder act on the differences."""

import os
import sys

LINUX = sys.platform == "linux" and hasattr(os, "fork")
"""Whether actors are forked and reached by Unix sockets, and Linux's own calls are used.

Every other system takes the portable path, with spawned actors and loopback TCP. macOS can fork,
but its system libraries may abort in a forked process.
"""

WINDOWS = sys.platform == "win32"
