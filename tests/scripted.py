"""A scripted back end and machine, so that the whole engine runs exactly and at once.

A node takes 1 ms a call, 2 ms to load and 1 MB. Everything else is the real engine, with real files, twins and git.
A pipeline's time is the product of its distributions' versions, and of the numbers that start the files of app/ and
plugins/. It is seen to use those of app/ only.
"""

import itertools
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import models
import numpy as np
import onnx

from pytest_ortperf import backends, settings
from pytest_ortperf.backends import fetch
from pytest_ortperf.baseline.file import read_baseline
from pytest_ortperf.baseline.merge import store
from pytest_ortperf.entry import assess
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.machine import Machine
from pytest_ortperf.host.resident import Reading
from pytest_ortperf.host.workspace import Workspace
from pytest_ortperf.measure import memory
from pytest_ortperf.request import Request
from pytest_ortperf.sides import side
from pytest_ortperf.sides.installation import Installation
from pytest_ortperf.subjects import GivenCode, GivenModel
from pytest_ortperf.worker import messages as m

MB = 2**20


def rows(*counts, value=1.0):
    return [{"v0": np.full((count, 16), value, "f")} for count in counts]


class World(Machine):
    """The machine, and a project on it. Tests change its attributes between runs."""

    def __init__(self, folder, sites, monkeypatch):
        self.folder, self.baseline = folder, folder / "baseline.json"
        self.name, self.slowness, self.free, self.other_cores = "first", 1.0, 2**34, 0
        self.runtime, self.runtime_slowness = "1.0.0", {}
        self.compile_ms, self.noise, self.fault = 20, itertools.repeat(1.0), lambda worker, request: None
        self.cost = lambda nodes, x, call: nodes  # ms
        self.placement = None  # nodes by provider
        self.sees_queue, self.parallelism = True, lambda nodes, threads: threads  # that could run at once
        self.outputs, self.option_cost = lambda spec: np.array([[1.0, 2.0]]), lambda spec: 1
        self.suspensions, self.children_share = 0, 0  # of a call's CPU time
        self.installed = {}  # versions by distribution
        self.clock, self.busy, self.spun_ms, self.workers = 0.0, 0.0, 0.0, []
        self.recipes = {}  # of the sides' environments, by interpreter
        self.sites = sites
        monkeypatch.setattr(side.Side, "used_files", lambda self: [])  # It would see what the script reads.
        monkeypatch.setattr(side, "make_environment", self.make_environment)
        monkeypatch.setattr(Installation, "of", self.installation)
        monkeypatch.setattr(fetch, "fetch_distribution", lambda name, wanted, *_: self.site_of(name, wanted.version))
        monkeypatch.setattr(memory, "descendants_of", lambda pid: [])  # The numbers of its workers are made up.
        monkeypatch.setattr(Workspace, "machine", self)
        monkeypatch.setattr(backends, "BACKENDS", [lambda *_: Backend(self, self.runtime)])

    pins = True

    def make_environment(self, recipe, folder):
        self.recipes[str(folder)] = recipe
        return str(folder)

    def site_of(self, name, version):
        site = self.sites / f"{name}-{version}" / "site-packages"
        (site / f"{name}-{version}.dist-info").mkdir(parents=True, exist_ok=True)
        (site / f"{name}.py").touch()
        return site

    def installation(self, python):
        sites = tuple(itertools.starmap(self.site_of, {**self.installed, "onnxruntime": self.runtime}.items()))
        return Installation(python, self.sites, self.sites, sites, (3, 11), "abi")

    def now(self):
        return self.clock

    def kind(self, device):
        return self.name

    def free_memory(self):
        return self.free

    def cpus(self):
        return [0, 1]

    def default_threads(self):
        return 2

    def usable_cpus(self):
        return 2

    def busy_seconds(self):
        return self.busy

    def cpu_ms_of(self, pids):
        return self.spun_ms

    def pin(self, families, cpu, several_threads=False):
        pass

    def unpin(self, families):
        pass

    def rotate(self, families):
        pass

    def spend(self, ms):
        self.clock += ms / 1e3
        self.busy += ms / 1e3 * (1 + self.other_cores)
        return m.Taken(ms, ms, calling_thread_ms=ms, served=1 if self.sees_queue else None)

    def save(self, depth, seed=0, name="model.onnx", rows="n"):
        onnx.save(models.dense(depth, 16, rows, seed), self.folder / name)

    def outcome(self, against=None, request=(), model="model.onnx", **given):
        parsed, baseline = (
            settings.resolve(settings.parse(given, "test")),
            read_baseline(self.baseline, "update" in request),
        )
        asked = Request("test", "model", parsed, (self.folder,), "test", baseline, self.baseline)
        test = str(self.folder / "test_it.py")
        invocation = m.Invocation([], str(self.folder), str(self.folder), [], [], [test])
        code = GivenCode(m.Target("factory", "model", test, ["test"], is_read=True))
        asked = replace(asked, **{"accept": "accept", "invocation": invocation, **dict(request)})
        return assess(asked, code if model is None else GivenModel(model, against))

    def gate(self, **given):
        return self.outcome(**given).result

    def update(self, request=(), **given):
        outcome = self.outcome(request={"update": True, **dict(request)}, **given)
        self.changes = store(self.baseline, [outcome.update]) if outcome.update else []
        return outcome.result

    def record(self, depth=20, **given):
        self.save(depth)
        assert self.update(**given).error is None

    @property
    def entry(self):
        (entry,) = read_baseline(self.baseline).entries.values()
        return entry


@dataclass(frozen=True)
class Backend:
    world: World
    runtime: str
    python: str = "python"
    runtime_folders: tuple = ()
    own_processes = True
    collects_garbage = compiles_as_it_runs = False

    def adapt(self, setup):
        return setup

    def label(self, setup):
        return "cpu"

    def start(self, how, timeout, space):
        self.world.workers.append(Worker(self.world, self.runtime, self.world.recipes.get(self.python)))
        return self.world.workers[-1]

    def missing_providers(self, setup, hello):
        return {}

    def releases(self, package):
        return list(self.world.runtime_slowness)

    def under_interpreter(self, python):
        return replace(self, runtime="1.0.0")

    def backend_with(self, package, version, today):
        return replace(self, runtime=version)


class Worker:
    needs_sampling = False

    def __init__(self, world, runtime, recipe):
        self.recipe, self.family = recipe, self
        self.world, self.runtime, self.pid = world, runtime, len(world.workers)
        self.nodes, self.spec, self.luck, self.feeds, self.runs = [], None, next(world.noise), {}, 0

    def receive(self, request, phase, tick, interval):
        self.world.fault(self, request)
        if isinstance(request, m.Load) and isinstance(request.spec, m.CodeSpec):
            self.__class__ = CodeWorker
        return getattr(self, type(request).__name__)(request)

    def ram_reader(self, machine, pid):
        return self

    def read(self):
        return Reading(*[(50 + len(self.nodes)) * MB] * 2)

    def code_bytes(self):
        return 0

    def last_words(self):
        return ""

    def ignore(self, *_):
        pass

    send = resume = dismiss = close = require_alive = forget_peaks = RelaxAllocator = ReleaseFreeMemory = Release = (
        ignore
    )

    def suspend(self):
        self.world.suspensions += 1

    def OutputShapes(self, request):
        return {}

    def call_ms(self, feed):
        unoptimised = self.spec.options.get("graph_optimization_level") == "ORT_DISABLE_ALL"
        factor = self.world.slowness * self.world.runtime_slowness.get(self.runtime, 1) * (1 + unoptimised / 5)
        self.runs += 1
        return (
            self.world.cost(len(self.nodes), self.feeds[feed]["v0"], self.runs)
            * factor
            * self.luck
            * self.world.option_cost(self.spec)
        )

    def Hold(self, request):
        self.feeds |= request.feeds

    def Greet(self, request):
        return m.Hello(self.pid, "onnxruntime", self.runtime, [], [], [3, 11])

    def Load(self, request):
        self.spec, self.nodes = request.spec, onnx.load(request.spec.path).graph.node
        return self.world.spend(2 * len(self.nodes))

    def Compile(self, request):
        return m.Compiled(self.world.spend(self.world.compile_ms), list(self.spec.providers), self.world.placement)

    def FirstRun(self, request):
        self.Hold(request)
        return m.FirstRan(self.world.spend(self.call_ms(0)), {}, [])

    def Run(self, request):
        world, order, ms = self.world, itertools.cycle(request.feeds), []
        while not ms or len(ms) % request.batch or (len(ms) < request.calls and sum(ms) < request.seconds * 1e3):
            ms.append(self.call_ms(next(order)))
        cpu, threads = np.array(ms, float), self.spec.threads or 1
        served = 1 / (1 + world.other_cores)
        wall = cpu / world.parallelism(len(self.nodes), threads) / served
        world.spend(cpu.sum())
        in_children = cpu.sum() * world.children_share
        own_thread = (cpu.sum() - in_children) / threads
        taken = m.Taken(wall.sum(), cpu.sum(), in_children, own_thread, served=served if world.sees_queue else None)
        if request.paced and self.spec.pace != m.Pace():
            return m.Ran(taken, wall * 1e6, per_second=self.spec.pace.rate or 1e3 / wall.mean())
        batches = cpu.reshape(-1, request.batch).sum(axis=1) * (1 - world.children_share)
        return m.Ran(taken, wall * 1e6, batches * 1e6)

    def Outputs(self, request):
        return {"y": self.world.outputs(self.spec)}

    def EndProfile(self, request):
        each = {"cat": "Node", "ts": 0, "dur": self.call_ms(0) * 1e3 / len(self.nodes)}
        events = [
            each | {"name": f"{node.name}_kernel_time", "args": {"op_name": node.op_type, "provider": "CPU"}}
            for node in self.nodes
        ]
        path = Path(self.spec.options["profile_file_prefix"])
        path.write_text(json.dumps([*events, {"name": "model_run"}]))
        return str(path)


class CodeWorker(Worker):
    def Load(self, request):
        if request.spec.side.profile:
            raise OrtPerfError("a scripted pipeline has no profile")
        self.spec, tree = (
            SimpleNamespace(**vars(request.spec.side), pace=request.spec.pace),
            Path(request.spec.side.tree),
        )
        self.used = sorted(tree.glob("app/*"))
        sites = [*self.recipe.installation.sites, *map(Path, self.recipe.fetched)]
        found = {site.parent.name.partition("-")[0]: site for site in sites}
        self.sites = {name: site for name, site in found.items() if name not in (*self.recipe.left_out, "onnxruntime")}
        self.ms = cost_of(tree, {name: site.parent.name.partition("-")[2] for name, site in self.sites.items()})

    def EndTest(self, request):
        pass

    Repeat = EndTest

    def call_ms(self, feed):
        return self.ms * self.world.slowness

    def Compile(self, request):
        return m.Compiled(self.world.spend(1), None, None, self.world.spend(1))

    def FirstRun(self, request):
        return m.FirstRan(self.world.spend(1), {}, [])

    def Usage(self, request):
        code = [str(site / f"{name}.py") for name, site in self.sites.items()]
        return m.Used(self.spec.tree, code, opened=list(map(str, self.used)), paths=list(map(str, self.sites.values())))

    def Outputs(self, request):
        return {}


def cost_of(tree, distributions):
    files = [file for folder in ("app", "plugins") for file in tree.glob(f"{folder}/*")]
    return math.prod(float(file.read_text().split()[0]) for file in files) * math.prod(map(int, distributions.values()))
