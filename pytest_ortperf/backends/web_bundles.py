"""The bundles of onnxruntime-web. Each has a build of the runtime of its own, and they differ twofold in speed."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import OrtPerfError
from ..worker.messages import Hello, ModelSpec
from .web_options import web_name

USE_GPU = "--enable-gpu"
_PACKAGE = "onnxruntime-web"
_FOR_PROVIDER = {"webnn": f"{_PACKAGE}/all", "webgpu": f"{_PACKAGE}/webgpu"}
_PLAIN = f"{_PACKAGE}/wasm"


def usual_bundle(providers: Iterable[str]) -> str:
    """The one that the runtime's documentation has a page import."""
    names = set(map(web_name, providers))
    return next((bundle for name, bundle in _FOR_PROVIDER.items() if name in names), _PACKAGE)


def smallest_bundle(providers: Iterable[str]) -> str:
    return _PLAIN if (usual := usual_bundle(providers)) == _PACKAGE else usual


def bundle_file(runtime: Path, bundle: str, providers: Iterable[str]) -> Path:
    file = runtime / "dist" / f"{bundle.replace(_PACKAGE, 'ort').replace('/', '.')}.min.mjs"
    if not file.is_file():
        raise OrtPerfError(f"the onnxruntime-web in {runtime} has no bundle {bundle}. Set another web_bundle.")
    if bundle == _PLAIN and (needed := smallest_bundle(providers)) != _PLAIN:
        raise OrtPerfError(f"the bundle {bundle} runs only wasm. For that provider, set web_bundle={needed!r}.")
    return file


def require_known_to(file: Path, spec: ModelSpec) -> None:
    """A bundle ignores an option that it does not know, and releases differ."""
    for provider, key in ((name, key) for name, given in spec.providers.items() for key in given):
        if key.encode() not in _source(file):
            raise OrtPerfError(
                f"providers: {web_name(provider)}: {file.name} of this onnxruntime-web would ignore {key}. "
                "Upgrade it, set another web_bundle, or leave the option out."
            )


def described(hello: Hello, bundle: str, switches: Sequence[str]) -> Hello:
    """Switches can change the speed, so like the adapter they are part of the machine class."""
    device = " ".join(filter(None, [hello.device, *(switch for switch in switches if switch != USE_GPU)]))
    notes = ["WebGPU ran in software, which says little of a GPU"] * ("software" in (hello.device or ""))
    if (hello.browser or "").startswith("firefox"):
        notes.append("Playwright's Firefox may never optimise wasm, and then takes many times as long as Firefox does")
    return replace(hello, bundle=bundle, device=device or None, notes=notes)


@functools.cache
def _source(file: Path) -> bytes:
    return file.read_bytes()
