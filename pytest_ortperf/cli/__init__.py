"""The ortperf command: the same engine and settings, without pytest."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import OrtPerfError
from ..report.progress import Progress
from ..report.text import plain
from ..report.writing import check_targets
from .parser import parse
from .shared import BAD_INPUT, INTERRUPTED, Output

_STDERR = 2


def main(arguments: Sequence[str] | None = None) -> int:
    given = parse(sys.argv[1:] if arguments is None else arguments)
    progress = Progress(_STDERR)
    if hasattr(sys.stdout, "reconfigure"):  # Names may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        check_targets(given.report, Path(given.profile) if given.profile else None)
        with progress.showing(given.command) as show:
            given.progress = show
            output: Output = given.run(given)
    except OrtPerfError as error:
        print("ortperf:", plain(str(error), keep="\n"), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        progress.close()
    print("\n".join(output.lines))
    return output.code
