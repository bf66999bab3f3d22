# Builds and tests on each system with its own compiler. `./dev lint` checks this file, but it has never run.
name: Native builds

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  build:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # macos-26 has Xcode 26, the first whose libc++ offers std::stop_token without a flag.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-26]
    defaults:
      run:
        shell: bash -el {0} # A login shell activates the conda environment.
    env:
      CMAKE_BUILD_PARALLEL_LEVEL: 3
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # The runners have no GPU, so the tests run on lavapipe, under the validation layer.
      - name: Install Python, CMake and Vulkan
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: pumice
          create-args: python=3.12 pip cmake libvulkan-loader mesa-lavapipe vulkan-validation-layers

      - name: Point to Vulkan
        run: python .github/workflows/use_vulkan.py

      - name: Build the library, the command, the plugin and the C++ tests
        run: |
          cmake -S . -B build -DPUMICE_BUILD_TESTS=ON -DPUMICE_BUILD_EP=ON
          cmake --build build --config Release
          cmake --install build --config Release --prefix "installed/pumice-${{ matrix.runner }}"

      - name: Run the C++ tests
        run: ctest --test-dir build --build-config Release --output-on-failure --parallel 3

      - name: Build a program against the installed library
        run: |
          cmake -S examples/installed -B build-examples -Dpumice_ROOT="$GITHUB_WORKSPACE/installed/pumice-${{ matrix.runner }}"
          cmake --build build-examples --config Release

      - name: Build and install the wheel
        run: |
          python -m pip wheel --no-deps --wheel-dir dist .
          python -m pip install --constraint tools/constraints.txt dist/*.whl \
            onnx onnxruntime huggingface_hub tokenizers pytest pytest-xdist hypothesis

      # With CI set, a test would fail for want of ../shared, which is not in the repository.
      - name: Run the Python tests
        run: |
          unset CI
          python -m pytest --thorough --numprocesses 3 --dist loadfile \
            tests/python/api tests/python/cli tests/python/operators tests/python/integrations/test_ep*.py

      - uses: actions/upload-artifact@v4
        with:
          name: pumice-${{ matrix.runner }}
          path: |
            dist/*.whl
            installed
