"""What any of our processes asks of the operating system. portable.py is the interface, and each system has a file.

Only this folder and host/system know which system this is. ORTPERF_PORTABLE=1 makes Linux do without all of its own.
"""

import os
import sys

if sys.platform == "win32":
    from .windows import Windows as _Chosen
elif sys.platform == "darwin":
    from .macos import MacOS as _Chosen
elif sys.platform == "linux" and not os.environ.get("ORTPERF_PORTABLE"):
    from .linux import Linux as _Chosen
else:
    from .portable import Portable as _Chosen  # type: ignore[assignment]

SYSTEM = _Chosen()
