"""The bundles of onnxruntime-web. Each has a build of the runtime of its own, and they differ twofold in speed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import OrtPerfError
from ..worker.messages import Hello, ModelSpec
from .web_options import web_name

USE_GPU = "--enable-gpu"
_DEFAULT_BUNDLE = "onnxruntime-web"
_PLAIN_BUNDLE = "onnxruntime-web/wasm"


def usual_bundle(providers: Iterable[str]) -> str:
    """Return the bundle that the runtime's documentation tells a page to import for these providers."""
    names = {web_name(provider) for provider in providers}
    if "webnn" in names:
        return "onnxruntime-web/all"
    if "webgpu" in names:
        return "onnxruntime-web/webgpu"
    return _DEFAULT_BUNDLE


def smallest_bundle(providers: Iterable[str]) -> str:
    """Return the smallest bundle that has these providers."""
    usual = usual_bundle(providers)
    return _PLAIN_BUNDLE if usual == _DEFAULT_BUNDLE else usual


def bundle_file(runtime: Path, bundle: str, providers: Iterable[str]) -> Path:
    """Return the bundle's script in the package's folder. For "onnxruntime-web/wasm" it is dist/ort.wasm.min.mjs."""
    stem = bundle.replace("onnxruntime-web", "ort").replace("/", ".")
    file = runtime / "dist" / f"{stem}.min.mjs"
    if not file.is_file():
        raise OrtPerfError(f"the onnxruntime-web in {runtime} has no bundle {bundle}. Set another web_bundle.")
    needed = smallest_bundle(providers)
    if bundle == _PLAIN_BUNDLE and needed != _PLAIN_BUNDLE:
        raise OrtPerfError(f"the bundle {bundle} runs only wasm. For that provider, set web_bundle={needed!r}.")
    return file


def require_known_options(file: Path, spec: ModelSpec) -> None:
    """Refuse a provider's option whose name is not in the bundle's script. The bundle would ignore it in silence."""
    for provider, options in spec.providers.items():
        for key in options:
            if key.encode() not in file.read_bytes():
                raise OrtPerfError(
                    f"providers: {web_name(provider)}: {file.name} of this onnxruntime-web would ignore {key}. "
                    "Upgrade it, set another web_bundle, or leave the option out."
                )


def completed_hello(hello: Hello, bundle: str, switches: Sequence[str]) -> Hello:
    """Add what the page does not know: the bundle's name, the switches, and the notes on this browser.

    Switches can change the speed, so they join the adapter's name, which is part of the machine class.
    """
    adapter = hello.device or ""
    users_switches = [switch for switch in switches if switch != USE_GPU]
    device = " ".join(word for word in [adapter, *users_switches] if word)
    notes = []
    if "software" in adapter:
        notes.append("WebGPU ran in software, which says little of a GPU")
    if hello.browser and hello.browser.startswith("firefox"):
        notes.append("Playwright's Firefox may never optimise wasm, and then takes many times as long as Firefox does")
    return replace(hello, bundle=bundle, device=device or None, notes=notes)
