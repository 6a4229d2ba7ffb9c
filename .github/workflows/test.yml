name: test
on: [push, pull_request]
permissions:
  contents: read
env:
  ORT_DISABLE_TELEMETRY: "1"
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python dev.py test
      - run: python dev.py test -m slow
      - run: python dev.py example
      - run: python dev.py lint
        if: matrix.os == 'ubuntu-latest' && matrix.python == '3.13'
