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
from typing import Any, ClassVar

from ..errors import OrtPerfError
from ..files import locate
from ..host.machine import Machine
from ..host.resident import RamReader, Reading
from ..host.spawn import Launch
from ..host.workspace import Workspace
from ..settings import Settings
from ..settings.runtime import CPU, WASM
from ..settings.setup import Setup
from ..worker import messages as m
from .fetch import fetch_web_runtime, list_releases
from .process import ProcessConnection
from .protocol import Connection, Refusal, Start
from .web_bundles import USE_GPU, bundle_file, completed_hello, require_known_options, smallest_bundle, usual_bundle
from .web_options import require_fit_for_web, web_name, web_spec

_HOW_TO_GET = {
    "webgpu": "It needs a GPU that the browser accepts. To run it in software, pass browser_args="
    '"--enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --use-angle=swiftshader".',
    "webnn": "It needs a browser with a WebNN back end, and browser_args="
    '"--enable-features=WebMachineLearningNeuralNetwork".',
}
# An error with one of these phrases suggests that the model is too large for wasm.
_SIGNS_OF_TOO_LARGE = (
    "bad_alloc",
    "allocate a buffer",
    "out of memory",
    "allocation failed",
    "out of bounds",
    "Failed to fetch",
)
_frame_numbers = itertools.count()


@dataclass(frozen=True)
class BrowserBackend:
    browser: str
    switches: tuple[str, ...]
    runtime: str  # This is the folder of the onnxruntime-web package.

    own_processes: ClassVar[bool] = False
    compiles_as_it_runs: ClassVar[bool] = True
    collects_garbage: ClassVar[bool] = True

    @staticmethod
    def choose(settings: Settings, folders: tuple[Path, ...]) -> "BrowserBackend | None":
        """Return None unless the settings ask for a browser."""
        if settings.browser is None:
            return None
        if settings.python:
            raise OrtPerfError("python= means nothing in a browser. Choose the runtime with web_runtime=.")
        if not importlib.util.find_spec("playwright"):
            raise OrtPerfError("a browser is driven by Playwright, which is not installed. Run: pip install playwright")
        browser = settings.browser
        if os.path.dirname(browser):
            browser = str(locate(browser, folders, "browser"))
        switches = settings.browser_args
        is_chromium = browser not in ("firefox", "webkit")
        wants_a_device = any(provider not in (CPU, WASM) for provider in settings.providers)
        if is_chromium and wants_a_device:  # Without this switch, headless Chromium has only software for a GPU.
            switches = (USE_GPU, *switches)
        runtime = _find_web_runtime(settings.web_runtime, folders)
        return BrowserBackend(browser=browser, switches=switches, runtime=str(runtime))

    def adapt(self, setup: Setup) -> Setup:
        """Check the setup and fill in its bundle. wasm is the runtime's CPU provider, and gets that name."""
        providers = {CPU if name == WASM else name: options for name, options in setup.providers.items()}
        setup = replace(setup, providers=providers)
        require_fit_for_web(setup)
        return replace(setup, web_bundle=setup.web_bundle or usual_bundle(setup.providers))

    def label(self, setup: Setup) -> str:
        label = f"{Path(self.browser).stem.lower()}:{web_name(setup.provider)}"
        device = setup.providers[setup.provider].get("deviceType")
        return f"{label}:{device}" if device else label

    def start(self, how: Start, timeout: float, space: Workspace) -> Connection:
        frame = m.Frame(
            number=next(_frame_numbers),
            browser=self.browser,
            switches=list(self.switches),
            runtime=self.runtime,
            runs_alone=not how.environment,  # Every other kind of run sets an environment, for its allocator.
        )
        return FrameConnection(self._host(timeout, space), frame)

    def missing_providers(self, setup: Setup, hello: m.Hello) -> dict[str, str]:
        missing = {}
        for provider in setup.providers:
            name = web_name(provider)
            if name not in hello.providers:
                missing[provider] = f"{hello.browser} does not offer {name}. {_HOW_TO_GET[name]}"
        return missing

    def under_interpreter(self, python: str) -> "BrowserBackend":
        raise OrtPerfError("--ortperf-reference-python means nothing in a browser. Use --ortperf-fetch.")

    def releases(self, package: str) -> list[str]:
        return list_releases([shutil.which("npm") or "npm", "view", package, "versions", "--json"])

    def backend_with(self, package: str, version: str, today: m.Hello) -> "BrowserBackend":
        return replace(self, runtime=str(fetch_web_runtime(package, version)))

    def _host(self, timeout: float, space: Workspace) -> Connection:
        """Return the process that drives the browser. One serves the whole run, so the runtime compiles once."""
        of_the_run = space.of_the_run
        key = (BrowserBackend, self.browser, self.switches)
        host: ProcessConnection | None = of_the_run.kept.get(key)
        if host is None or host.has_ended:
            host = ProcessConnection(_launch(of_the_run), timeout, of_the_run)
            of_the_run.kept[key] = host
            of_the_run.cleanup.callback(host.close)
        host.timeout = timeout
        return host


class FrameConnection:
    """The connection to one frame. Its requests go through `host`, the process that drives the browser."""

    def __init__(self, host: Connection, frame: m.Frame) -> None:
        self.pid = host.pid
        self.family = host.family
        self.timeout = host.timeout
        self._host = host
        self._frame = frame
        self._heap = _HeapReader()

    def send(self, request: m.Command[Any]) -> None:
        """Do nothing. Frames share one thread, so each request is made only when its answer is awaited."""

    def receive(
        self, request: m.Command[m.Answer], phase: str, tick: Callable[[], object], interval: float
    ) -> m.Answer:
        """Two requests are put into the web runtime's terms on their way. The others go as they are."""

        def ask(sent: m.Command[Any]) -> Any:
            return self._ask(sent, phase, tick, interval).answer

        answer: m.Answer
        if isinstance(request, m.Greet):
            bundle = request.web_bundle or smallest_bundle(request.providers)
            self._bundle_file = bundle_file(Path(self._frame.runtime), bundle, request.providers)
            providers = [web_name(provider) for provider in request.providers]
            hello = ask(m.Greet(providers=providers, threads=request.threads, web_bundle=self._bundle_file.name))
            answer = completed_hello(hello, bundle, self._frame.switches)  # type: ignore[assignment]
        elif isinstance(request, m.Load) and isinstance(request.spec, m.ModelSpec):
            require_known_options(self._bundle_file, request.spec)
            answer = ask(m.Load(web_spec(request.spec)))
        else:
            answer = ask(request)
        return answer

    def ram_reader(self, machine: Machine, pid: int) -> RamReader:
        """A frame that runs alone is given the memory of the page's process. In a pair only its heap is its own."""
        return machine.ram_reader(pid) if self._frame.runs_alone else self._heap

    def require_alive(self, phase: str) -> None:
        self._host.require_alive(phase)

    def last_words(self) -> str:
        return self._host.last_words()

    def suspend(self) -> None:
        """Do nothing, since a frame runs only when it is asked to."""

    def resume(self) -> None:
        """Do nothing, since it was never suspended."""

    def dismiss(self) -> None:
        """Do nothing, since closing a frame is quick."""

    def close(self) -> None:
        with contextlib.suppress(OrtPerfError):
            self._ask(None, "closing", tick=lambda: None, interval=0.25)

    def _ask(self, request: m.Command[Any] | None, phase: str, tick: Callable[[], object], interval: float) -> m.Reply:
        """A request of None closes the frame."""
        wrapped = m.InFrame(self._frame, request)
        try:
            self._host.send(wrapped)
            reply = self._host.receive(wrapped, phase, tick, interval)
        except Refusal as error:
            if any(sign in str(error) for sign in _SIGNS_OF_TOO_LARGE):
                raise Refusal(
                    f"{error}\nIt may be too large: wasm memory ends at 4 GB, and one file at 2 GB."
                ) from None
            raise
        except BaseException:  # The host has died, timed out or been interrupted. The next test starts a new one.
            self._host.dismiss()
            raise
        if reply.heap_peak:
            self._heap.peak = reply.heap_peak
        return reply


class _HeapReader(RamReader):
    """Gives the peak of a frame's wasm heap as its RAM. The replies to its requests keep that figure up to date."""

    def __init__(self) -> None:
        self.peak = 0

    def read(self) -> Reading:
        return Reading(resident=self.peak, peak=self.peak)


def _launch(space: Workspace) -> Launch:
    # The browser makes its profile in the temporary folder, and must leave nothing behind.
    temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(space.folder))
    return Launch(sys.executable, environment={"ORTPERF_SERVER": "web.server", **temporary})


def _find_web_runtime(given: str | None, folders: tuple[Path, ...]) -> Path:
    """Return the folder of onnxruntime-web: the one that was given, or else the one that Node would find."""
    if given:
        candidates = [folder / os.path.expanduser(given) for folder in folders]
        where = f"at {given}"
    else:
        levels = [level for folder in folders for level in (folder, *folder.parents)]
        candidates = [level / "node_modules/onnxruntime-web" for level in levels]
        where = f"in a node_modules folder at or above {folders[0]}"
    found = next((folder for folder in candidates if (folder / "package.json").is_file()), None)
    if found is None:
        raise OrtPerfError(f"onnxruntime-web was not found {where}. Run: npm install onnxruntime-web")
    if not (found / "dist/ort.wasm.min.mjs").is_file():
        raise OrtPerfError(f"{found} is not onnxruntime-web 1.19 or newer. Run: npm install onnxruntime-web@latest")
    return found
