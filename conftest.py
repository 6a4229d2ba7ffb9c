import os

from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest_plugins = ["pytester"]
collect_ignore = ["examples", "benchmarks"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
