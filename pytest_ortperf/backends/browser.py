"""onnxruntime-web in a browser.

Pages differ in what the engine happens to compile, and a new one takes seconds to warm up. So the two sides of a
pair are frames of one page: they share its thread and its compiled code, and each has a heap of its own.
"""

import contextlib
import importlib.util
import itertools
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import OrtPerfError
from ..host.spawn import Launch
from ..host.workspace import Workspace
from ..settings import Settings
from ..settings.runtime import CPU, WASM
from ..settings.setup import Setup
from ..worker import messages as m
from .fetch import fetch_web_runtime, list_releases
from .protocol import Connection, Refusal, Start
from .web_bundles import USE_GPU, bundle_file, described, require_known_to, smallest_bundle, usual_bundle
from .web_options import require_fit_for_web, web_name, web_spec

if TYPE_CHECKING:
    from ..host.machine import Machine
    from ..host.resident import RamReader, Reading

_HOW_TO_GET = {
    "webgpu": "It needs a GPU that the browser accepts. To run it in software, pass browser_args="
    '"--enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --use-angle=swiftshader".',
    "webnn": "It needs a browser with a WebNN back end, and browser_args="
    '"--enable-features=WebMachineLearningNeuralNetwork".',
}
_TOO_LARGE = (
    "bad_alloc",
    "allocate a buffer",
    "out of memory",
    "allocation failed",
    "out of bounds",
    "Failed to fetch",
)
_numbers = itertools.count()


@dataclass(frozen=True)
class BrowserBackend:
    browser: str
    switches: tuple[str, ...]
    runtime: str

    own_processes: ClassVar[bool] = False
    compiles_as_it_runs: ClassVar[bool] = True
    collects_garbage: ClassVar[bool] = True

    @staticmethod
    def choose(settings: Settings, folders: tuple[Path, ...]) -> "BrowserBackend | None":
        if settings.browser is None:
            return None
        if settings.python:
            raise OrtPerfError("python= means nothing in a browser. Choose the runtime with web_runtime=.")
        if not importlib.util.find_spec("playwright"):
            raise OrtPerfError("a browser is driven by Playwright, which is not installed. Run: pip install playwright")
        browser = settings.browser
        if os.path.dirname(browser):
            places = [folder / os.path.expanduser(browser) for folder in folders]
            browser = str(next((place for place in places if place.is_file()), places[-1]))
        # Without it, headless Chromium has only software for a GPU.
        wants_gpu = browser not in ("firefox", "webkit") and not settings.providers.keys() <= {CPU, WASM}
        switches = (*[USE_GPU] * wants_gpu, *settings.browser_args)
        return BrowserBackend(browser, switches, str(_web_runtime(settings.web_runtime, folders)))

    def adapt(self, setup: Setup) -> Setup:
        """wasm is the runtime's CPU provider."""
        setup = replace(
            setup, providers={CPU if name == WASM else name: given for name, given in setup.providers.items()}
        )
        require_fit_for_web(setup)
        return replace(setup, web_bundle=setup.web_bundle or usual_bundle(setup.providers))

    def label(self, setup: Setup) -> str:
        device = setup.providers[setup.provider].get("deviceType")
        return ":".join(filter(None, [Path(self.browser).stem.lower(), web_name(setup.provider), device]))

    def start(self, how: Start, timeout: float, space: Workspace) -> Connection:
        # A run that no way of measuring has tuned is the solo run, whose memory is that of the page's process.
        frame = m.Frame(next(_numbers), self.browser, list(self.switches), self.runtime, runs_alone=not how.environment)
        return FrameConnection(self._host(timeout, space), frame)

    def start_ahead(self, how: Start, space: Workspace) -> None:
        if self._host_key not in space.lasting.kept:
            space.lasting.start_ahead(_launch(space.lasting))

    def missing_providers(self, setup: Setup, hello: m.Hello) -> dict[str, str]:
        missing = [name for name in setup.providers if web_name(name) not in hello.providers]
        return {
            name: f"{hello.browser} does not offer {web_name(name)}. {_HOW_TO_GET[web_name(name)]}" for name in missing
        }

    def releases(self, package: str) -> list[str]:
        return list_releases([shutil.which("npm") or "npm", "view", package, "versions", "--json"])

    def under_interpreter(self, python: str) -> "BrowserBackend":
        raise OrtPerfError("--ortperf-reference-python means nothing in a browser. Use --ortperf-fetch.")

    def under_runtime(self, package: str, version: str, today: m.Hello) -> "BrowserBackend":
        return replace(self, runtime=str(fetch_web_runtime(package, version)))

    def _host(self, timeout: float, space: Workspace) -> Connection:
        """One browser serves the whole run, so that its engine compiles the runtime only once."""
        from .process import ProcessConnection

        lasting = space.lasting
        host = lasting.kept.get(self._host_key)
        if host is None or host.has_ended:
            host = ProcessConnection(_launch(lasting), timeout, lasting, starts_processes=True)
            lasting.kept[self._host_key] = host
            lasting.cleanup.callback(host.close)
        host.timeout = timeout
        found: Connection = host
        return found

    @property
    def _host_key(self) -> object:
        return BrowserBackend, self.browser, self.switches


class FrameConnection:
    def __init__(self, host: Connection, frame: m.Frame) -> None:
        self._host, self._frame = host, frame
        self._sound, self._heap = True, 0
        self.pid = host.pid

    def send(self, request: m.Command[Any]) -> None:
        """Frames share a thread, so each request is made when its answer is awaited."""

    def receive(
        self, request: m.Command[m.Answer], phase: str, tick: Callable[[], object], interval: float
    ) -> m.Answer:
        sent: m.Command[Any] = request
        if isinstance(request, m.Greet):
            bundle = request.web_bundle or smallest_bundle(request.providers)
            self._script = bundle_file(Path(self._frame.runtime), bundle, request.providers)
            sent = m.Greet(list(map(web_name, request.providers)), request.threads, self._script.name)
            hello = self._ask(sent, phase, tick, interval).answer
            return described(hello, bundle, self._frame.switches)  # type: ignore[return-value]
        elif isinstance(request, m.Load) and isinstance(request.spec, m.ModelSpec):
            require_known_to(self._script, request.spec)
            sent = m.Load(web_spec(request.spec))
        answer: m.Answer = self._ask(sent, phase, tick, interval).answer
        return answer

    def ram_reader(self, machine: "Machine", pid: int) -> "RamReader":
        return machine.ram_reader(pid) if self._frame.runs_alone else self

    needs_sampling = False

    def read(self) -> "Reading":
        """In a shared page, a frame's memory is the peak of its runtime's heap."""
        from ..host.resident import Reading

        return Reading(self._heap, self._heap)

    def forget_peaks(self) -> None:
        """The heap never shrinks."""

    def require_alive(self, phase: str) -> None:
        self._host.require_alive(phase)

    def last_words(self) -> str:
        return self._host.last_words()

    def close(self) -> None:
        with contextlib.suppress(OrtPerfError):
            if self._sound:
                self._ask(None, "closing", lambda: None, 0.25)

    def _nothing(self) -> None:
        """A frame runs only when it is asked to."""

    suspend = resume = dismiss = _nothing

    def _ask(self, request: m.Command[Any] | None, phase: str, tick: Callable[[], object], interval: float) -> m.Reply:
        wrapped, self._sound = m.InFrame(self._frame, request), False
        self._host.send(wrapped)
        try:
            reply = self._host.receive(wrapped, phase, tick, interval)
        except Refusal as error:
            self._sound = True
            if any(words in str(error) for words in _TOO_LARGE):
                raise Refusal(
                    f"{error}\nIt may be too large: wasm memory ends at 4 GB, and one file at 2 GB."
                ) from None
            raise
        except BaseException:
            self._host.dismiss()
            raise
        self._sound, self._heap = True, reply.heap_peak or self._heap
        return reply


def _launch(space: Workspace) -> Launch:
    temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(space.folder))  # for the browser's profile
    return Launch(sys.executable, (), {"ORTPERF_SERVER": "web.server", **temporary})


def _web_runtime(given: str | None, folders: tuple[Path, ...]) -> Path:
    if given:
        places = [folder / os.path.expanduser(given) for folder in folders]
    else:
        places = [up / "node_modules/onnxruntime-web" for folder in folders for up in (folder, *folder.parents)]
    found = next((place for place in places if (place / "package.json").is_file()), None)
    if found is None:
        where = f"at {given}" if given else f"in a node_modules folder at or above {folders[0]}"
        raise OrtPerfError(f"onnxruntime-web was not found {where}. Run: npm install onnxruntime-web")
    if not (found / "dist/ort.wasm.min.mjs").is_file():
        raise OrtPerfError(f"{found} is not onnxruntime-web 1.19 or newer. Run: npm install onnxruntime-web@latest")
    return found
