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
from .tab import Tab

_ENGINES = ("chromium", "firefox", "webkit")
# The page loads nothing from outside, and neither should the browser.
_OFFLINE_SWITCHES = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
_CRASHED = "the browser's tab crashed, most likely for want of memory. Try smaller shapes."
# Reading the heap's peak takes time, so it is done only after these requests, which end the phases.
_READ_THE_HEAP_AFTER = (m.Greet, m.Compile, m.FirstRun, m.ReleaseFreeMemory)


class NoBrowser(Exception):
    """The browser could not be started. The message says what to do."""


class Browser:
    """Holds the browser, its one tab, and a worker for each open frame. The first request starts the browser."""

    def __init__(self, playwright: Any) -> None:
        self._playwright = playwright
        self._browser: Any = None
        self._tab: Tab | None = None
        self._workers: dict[int, FrameWorker] = {}

    def reply_to(self, asked: m.InFrame) -> m.Reply:
        """The frame's own reply is the answer in this one."""
        try:
            return m.Reply(answer=self._pass_to_frame(asked.frame, asked.request), error=None)
        except NoBrowser as error:
            return m.Reply(answer=None, error=str(error), fatal=True)
        except Exception as error:
            if self._has_crashed():
                return m.Reply(answer=None, error=_CRASHED, fatal=True)
            first_line = (str(error) or repr(error)).splitlines()[0]
            return m.Reply(answer=None, error=first_line.removeprefix("Frame.evaluate: "))

    def _pass_to_frame(self, frame: m.Frame, request: Any) -> m.Reply:
        """A frame is opened by its first request, and closed by a request of None."""
        if request is None:
            if frame.number in self._workers:
                self._workers.pop(frame.number).close()
            return m.Reply(answer=None, error=None)
        if frame.number not in self._workers:
            self._open(frame)
        worker = self._workers[frame.number]
        if isinstance(request, m.Run):
            return m.Reply(answer=worker.run(request), error=None)
        answer = getattr(worker, request.method)(**vars(request))
        reads_heap = isinstance(request, _READ_THE_HEAP_AFTER) and not frame.runs_alone
        return m.Reply(answer=answer, error=None, heap_peak=worker.heap_peak() if reads_heap else 0)

    def _has_crashed(self) -> bool:
        if self._tab is None:
            return False
        with contextlib.suppress(Exception):
            self._tab.page.wait_for_timeout(100)  # The event that tells of a crash may still be on its way.
        return self._tab.crashed or not self._browser.is_connected()

    def _open(self, frame: m.Frame) -> None:
        if self._browser is None:
            self._browser = _launch(self._playwright, frame.browser, frame.switches)
        if self._tab is None:
            self._tab = Tab(self._browser)
        self._workers[frame.number] = FrameWorker(frame, self._tab)


def _launch(playwright: Any, browser: str, switches: list[str]) -> Any:
    """`browser` is one of Playwright's engines, one of Chromium's channels such as msedge, or a program's path."""
    is_path = bool(os.path.dirname(browser))
    engine = getattr(playwright, browser if browser in _ENGINES else "chromium")
    options: dict[str, Any] = {"args": switches}
    if engine.name == "chromium":
        options["args"] = _OFFLINE_SWITCHES + switches
    if is_path:
        options["executable_path"] = browser
    elif browser not in _ENGINES:
        options["channel"] = browser
    elif browser == "chromium" and not os.path.exists(engine.executable_path):  # Playwright has not installed its own.
        options["executable_path"] = shutil.which("chromium") or shutil.which("chromium-browser")
    try:
        return engine.launch(**options)
    except Exception as error:
        cause = str(error).splitlines()[0].removeprefix("BrowserType.launch: ")[:200]
        remedy = "Check browser= and browser_args=" if is_path else f"Run: playwright install {browser}"
        raise NoBrowser(f"the browser {browser} could not be started ({cause}). {remedy}") from None


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    gc.enable()  # This process lives for the whole run, and nothing in it is timed.
    with sync_playwright() as playwright, contextlib.suppress(EOFError, BrokenPipeError):
        browser = Browser(playwright)
        while True:
            channel.send(replies, browser.reply_to(channel.receive(requests)))
