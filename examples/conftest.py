from pathlib import Path

# The Node script joins in once its runtime is installed: npm install --ignore-scripts
collect_ignore = [] if Path(__file__).with_name("node_modules").exists() else ["test_script.py"]
