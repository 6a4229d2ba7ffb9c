def pytest_addoption(parser):
    parser.addoption("--extra-layers", type=int, default=0, help="Deepen the classifier, to see the gate fail.")
