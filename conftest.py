import os

from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Under a git hook or `git bisect run`, these would lead the tests' own git commands into this repository.
for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
    os.environ.pop(name, None)
pytest_plugins = ["pytester"]
collect_ignore = ["examples", "benchmarks"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
