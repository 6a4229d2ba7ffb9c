"""Launches the browser, and passes each request to its frame."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
from typing import IO, Any

from playwright.sync_api import sync_playwright

from .. import channel
from .. import messages as m
from .frame import FrameWorker
from .site import Site
from .tab import Tab

_ENGINES = ("chromium", "firefox", "webkit")
_ON_PATH = {"chromium": ("chromium", "chromium-browser")}
# The page loads nothing from outside, and neither should the browser.
_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
_CRASHED = "the browser's tab crashed, most likely for want of memory. Try smaller shapes."
_CHANGES_THE_HEAP = (m.Greet, m.Compile, m.FirstRun, m.ReleaseFreeMemory)


class NoBrowser(Exception):
    pass


class Host:
    def __init__(self, playwright: Any) -> None:
        self._playwright, self._site = playwright, Site()
        self._browser: Any = None
        self._tab: Tab | None = None
        self._workers: dict[int, FrameWorker] = {}

    def answer(self, frame: m.Frame, request: Any) -> m.Reply:
        if request is None:
            if worker := self._workers.pop(frame.number, None):
                worker.close()
            return m.Reply(None, None)
        if frame.number not in self._workers:
            self._open(frame)
        worker = self._workers[frame.number]
        answer = worker.run(request) if isinstance(request, m.Run) else getattr(worker, request.method)(**vars(request))
        reads_heap = isinstance(request, _CHANGES_THE_HEAP) and not frame.runs_alone
        return m.Reply(answer, None, worker.heap_peak() if reads_heap else 0)

    @property
    def crashed(self) -> bool:
        with contextlib.suppress(Exception):  # the event may still be on its way
            if self._tab:
                self._tab.page.wait_for_timeout(100)
        return bool(self._tab and (self._tab.crashed or not self._browser.is_connected()))

    def _open(self, frame: m.Frame) -> None:
        self._browser = self._browser or _launch(self._playwright, frame.browser, frame.switches)
        self._tab = self._tab or Tab(self._browser, self._site)
        name = f"{self._browser.browser_type.name} {self._browser.version}"
        self._workers[frame.number] = FrameWorker(frame, self._tab, self._site, name)


def _launch(playwright: Any, browser: str, switches: list[str]) -> Any:
    engine = getattr(playwright, browser if browser in _ENGINES else "chromium")
    given: dict[str, Any] = {"args": [*(_OFFLINE if engine.name == "chromium" else ()), *switches]}
    if os.path.dirname(browser):
        given["executable_path"] = browser
    elif browser not in _ENGINES:
        given["channel"] = browser
    elif not os.path.exists(engine.executable_path):
        given["executable_path"] = next(filter(None, map(shutil.which, _ON_PATH.get(browser, ()))), None)
    try:
        return engine.launch(**given)
    except Exception as error:
        remedy = (
            "Check browser= and browser_args=" if os.path.dirname(browser) else f"Run: playwright install {browser}"
        )
        said = str(error).splitlines()[0].removeprefix("BrowserType.launch: ")[:200]
        raise NoBrowser(f"the browser {browser} could not be started ({said}). {remedy}") from None


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    gc.enable()
    with sync_playwright() as playwright, contextlib.suppress(EOFError, BrokenPipeError):
        host = Host(playwright)
        while True:
            asked = channel.receive(requests)
            try:
                reply = m.Reply(host.answer(asked.frame, asked.request), None, 0)
            except NoBrowser as error:
                reply = m.Reply(None, str(error), 0, fatal=True)
            except Exception as error:
                reply = m.Reply(None, (str(error) or repr(error)).splitlines()[0].removeprefix("Frame.evaluate: "), 0)
                if host.crashed:
                    reply = m.Reply(None, _CRASHED, 0, fatal=True)
            channel.send(replies, reply)
