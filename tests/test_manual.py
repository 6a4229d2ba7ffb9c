"""The manual's samples are run, on small models that stand in for the reader's."""

import http.server
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import models
import numpy as np
import pytest
import yaml
from backends.test_browser import SOFTWARE, WEB

from pytest_ortperf import cli, settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"], "git": ["git"]}
PROGRAMS["ortperf"] = [sys.executable, "-m", "pytest_ortperf"]
# These install something or need a GPU. tox's environments and .ci/run do the like.
NOT_RUN = (
    "pip ",
    "npm ",
    "playwright ",
    "python3 dev.py",
    "python -m venv",
    "pytest --ortperf --ortperf-python=.gpu",
    "ortperf bisect",
)
LENIENT = "--min-time=0 --min-runs=3 --tolerance=900% --startup-tolerance=900% --memory-tolerance=900%"
QUICKER = {
    "ortperf compare": LENIENT,
    "ortperf tune": f"{LENIENT} --budget=4",
    "ortperf audit": "--sizes=20,40,80 --repeats=1",
}
APP = """
    import numpy, onnxruntime
    class Embedder:
        def __init__(self, path):
            self.session = onnxruntime.InferenceSession(path)
        def embed(self, texts):
            ids = numpy.ones((len(texts), 9), "i8")
            return self.session.run(None, {"input_ids": ids, "attention_mask": ids})
"""
FIXTURE = """
    import myapp, pytest
    @pytest.fixture
    def embedder(): return myapp.Embedder("models/encoder.onnx")
"""


def fences(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = [line for fence in fences(page, "sh") for line in fence.splitlines()]
    lines += [line[2:] for fence in fences(page, "console") for line in fence.splitlines() if line.startswith("$ ")]
    return [line.partition("  #")[0].strip() for line in lines]


def run(command):
    program, *arguments = shlex.split(command)
    return subprocess.run([*PROGRAMS[program], *arguments], capture_output=True, encoding="utf-8")


@pytest.fixture
def reader(project):
    axes = ["batch_size", "sequence_length"]
    inputs = [models.value(name, axes, "int64") for name in ("input_ids", "attention_mask")]
    lookup = models.node("Gather", ["table", "input_ids"], ["hidden"])
    encoder = models.model([lookup], inputs, ["hidden"], [models.weight("table", 31000, 8)])
    for folder in ("models", "tuned"):
        (project.path / folder).mkdir()
    for name in "models/encoder models/encoder_int8 tuned/minilm minilm model old new base int8 fp16".split():  # noqa: SIM905
        project.save(encoder, f"{name}.onnx")
    project.save(models.decoder(), "models/decoder.onnx")
    project.save(models.counter(), "models/vad.onnx")
    np.savez(project.path / "real.npz", input_ids=[[101, 7592, 102]])
    project.write("myapp.py", APP)
    project.write("conftest.py", FIXTURE)
    project.write(".gitignore", "*.html\n*.md\n")
    project.tests("def test_embedding(ortperf): ortperf('models/encoder.onnx')")
    return project


def test_it_lists_every_setting_and_flag():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in settings.DECLARED if f"`{name}`" not in page] == []
    flags = re.findall(r'"(--ortperf-[a-z-]+)"', (ROOT / "pytest_ortperf/plugin/options.py").read_text())
    assert [flag for flag in flags if flag not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere_and_no_sample_escapes_these_tests(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (target, anchor)
    assert set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.MULTILINE)) <= {
        "python",
        "sh",
        "console",
        "yaml",
        "text",
    }
    for program, *arguments in map(shlex.split, commands(page)):
        assert program != "ortperf" or cli.parse(arguments).run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=pytest.mark.browser if page.stem == "browser" else pytest.mark.slow)
        for page in PAGES
        if (fences(page, "python") or commands(page)) and page.stem != "walkthrough"
    ],
)
def test_its_samples_run(reader, page):
    if page.stem == "browser":
        reader.ini(web_runtime=WEB, browser_args=SOFTWARE)
    if source := "\n".join(fences(page, "python")):
        # Limits on time are the reader's to choose; here they could only flake.
        source = re.sub(r"(_ms|max_exponent|_percent)=[\d.]+", r"\1=1e6", source)
        source = re.sub(r"_per_s=[\d.]+", "_per_s=0.001", source)
        reader.tests(source.replace("test_speed", "test_embedding"))  # which a command selects
    reader.update().assert_outcomes(passed=source.count("def test_") or 1)
    if runnable := [command for command in commands(page) if not command.startswith(NOT_RUN)]:
        reader.commit()
    for command in runnable:
        done = run(" ".join([command, *(more for start, more in QUICKER.items() if command.startswith(start))]))
        assert done.returncode == 0, command + done.stdout + done.stderr


@pytest.fixture
def github():
    """A stand-in for the comments of one pull request."""
    comments = [{"id": 1, "user": {"type": "Bot"}, "body": "Coverage: 90%"}]

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            if self.command == "POST":
                comments.append({"id": len(comments) + 1, "user": {"type": "Bot"}} | given)
            elif self.command == "PATCH":
                comments[int(self.path.rpartition("/")[2]) - 1] |= given
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(comments).encode())

        do_GET = do_POST = do_PATCH = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", comments
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["gh", "actionlint", "git-lfs", "bash"])), reason="needs their programs")
def test_the_ci_job_keeps_one_comment_up_to_date(project, github, tmp_path):
    (workflow,) = fences(ROOT / "docs/ci.md", "yaml")
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)
    steps = [step["run"] for step in yaml.safe_load(workflow)["jobs"]["ortperf"]["steps"] if "name" in step]
    project.save(models.unary("Tanh"))
    project.tests()
    project.commit()
    pushed_onto = project.git("rev-parse", "HEAD")
    project.git("remote", "add", "origin", project.path.as_uri())
    project.git("fetch")
    (address, comments), summary = github, tmp_path / "summary.md"
    given = {"GITHUB_API_URL": address, "GITHUB_REPOSITORY": "a/b", "NUMBER": "7"}
    given |= {"LEG": "ubuntu-latest"}
    given |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary), "GH_TOKEN": "none"}
    given |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0", "GH_CONFIG_DIR": str(tmp_path)}
    given["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    runs = [("origin/main", 20, [0, 1, 0, 0], "1 failed (1 regressed)"), (pushed_onto, 1, [0] * 4, "1 passed")]
    for base, depth, codes, heading in runs:
        given["BASE"] = base
        project.save(models.unary(*["Tanh"] * depth))
        assert [subprocess.run(["bash", "-ec", step], env=os.environ | given).returncode for step in steps] == codes
        assert [comment["body"].splitlines()[0] for comment in comments] == [
            "Coverage: 90%",
            "<!-- ortperf ubuntu-latest -->",
        ]
        assert comments[-1]["body"].splitlines()[1] == f"## ortperf: {heading}"
        assert heading in summary.read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_walkthrough_s_commands_do_what_it_shows(project, monkeypatch):
    page = (ROOT / "docs/walkthrough.md").read_text("utf-8")
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        project.write(name, source)
    for role, (field, value) in itertools.product(
        ("AUTHOR", "COMMITTER"), [("NAME", "t"), ("EMAIL", "t@example.invalid")]
    ):
        monkeypatch.setenv(f"GIT_{role}_{field}", value)
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE)
    assert len(steps) > 10
    for command, shown in steps:
        done = run(command)
        assert done.returncode == ("1 failed" in shown), done.stdout + done.stderr
        for phrase in ("added test_encoder.py", "slower than its baseline", "accepted: infer +", "over 1 step"):
            assert (phrase in done.stdout) == (phrase in shown)
