"""What only the gate asks of the operating system. portable.py is the interface, and each system has a file."""

from ...worker.system import SYSTEM
from .linux import LinuxHost
from .macos import MacOSHost
from .portable import PortableHost
from .windows import WindowsHost

_HOSTS = {"Linux": LinuxHost, "MacOS": MacOSHost, "Windows": WindowsHost, "Portable": PortableHost}

HOST = _HOSTS[type(SYSTEM).__name__]()
