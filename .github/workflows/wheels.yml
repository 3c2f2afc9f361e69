name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [setup.py, pyproject.toml, MANIFEST.in, "src/**", .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/hmmfast-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: dist-source
          path: dist/*.tar.gz

  wheels:
    name: ${{ matrix.name }}
    needs: sdist
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64, runner: ubuntu-24.04 }
          - { name: linux-aarch64, runner: ubuntu-24.04-arm }
          - { name: macos-intel, runner: macos-15-intel }
          - { name: macos-arm, runner: macos-15 }
          - { name: windows, runner: windows-2025 }
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist-source
          path: dist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Build from the sdist, and test as installed
        shell: bash
        run: |
          python -m pip install "cibuildwheel~=4.4"
          python -m cibuildwheel dist/*.tar.gz --output-dir wheelhouse
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ matrix.name }}
          path: wheelhouse/*.whl

  tests:
    if: github.ref_type == 'tag'
    uses: ./.github/workflows/tests.yml

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [wheels, tests]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write # trusted publishing: no stored token
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
