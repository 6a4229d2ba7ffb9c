"""The worker that runs a model."""

from __future__ import annotations

import gc
import os
import sys
from typing import IO, Any

from . import messages as m

try:
    import numpy as np

    # isort: off
    # The runtime comes last, as in a script. After more imports, glibc reuses fewer of the weights that it frees.
    from .serving import Server
    from . import greeting, options  # noqa: F401
    from . import calls, runtime
    from .model import ModelProgram
    # isort: on
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import the runtime: {error}. Install numpy and onnxruntime there.")


class ModelServer(Server):
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        super().__init__(requests, replies)
        self._held: dict[int, m.Feed] = {}

    def greet(self, providers: list[str], threads: int, web_bundle: None) -> m.Hello:
        if log := os.environ.get("ORTPERF_WORKER_LOG"):  # The parent keeps only its last words.
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
        runtime.find_libraries(providers)
        return runtime.describe()

    def hold(self, feeds: dict[int, m.Feed]) -> None:
        self._held.update(feeds)

    def load(self, spec: m.ModelSpec) -> Any:
        """Answers Load from inside the runtime's constructor, and returns the answer to Compile."""

        def pause(taken: m.Taken | None) -> None:
            self.reply(taken)
            self.answer_until(m.Compile)

        self.pace = spec.pace
        self.program = ModelProgram(spec, self._held)
        return self.program.load(pause)

    def rewrite(self, tool: str, spec: m.ModelSpec, target: str, feeds: list[m.Feed], keywords: dict[str, Any]) -> None:
        from . import rewrites

        os.chdir(os.path.dirname(target))  # Some tools leave files where they run.
        getattr(rewrites, tool)(spec, target, feeds, **keywords)

    def recreate(self) -> None:
        self.paced_driver = None
        self.program.recreate()

    def release(self) -> None:
        self.program = self.paced_driver = None
        gc.collect()


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    prepare()
    ModelServer(requests, replies).answer_until()


def prepare() -> None:
    # This pages in our own use of numpy, which is not the model's memory.
    calls.is_finite(np.ones(4096, np.float32))
    gc.freeze()
