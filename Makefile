PYTHON ?= python3
DEVICE ?= cpu
# Whose kernels an NPU runs: triton or ascendc.
BACKEND ?= triton

# The tests start many interpreters, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-kernels test-ascend test-ascendc test-mindspore test-warm bench \
	bench-mindspore check-gpu record-gpu rehearse-gpu clean

demo: .venv-demo/installed
	.venv-demo/bin/longtail demo

# DATA names the folder of real data sets. Without it, the tests that need them are skipped.
test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal --device $(DEVICE) \
		$(if $(DATA),--data="$(DATA)")

# The CPU kernels' tests again: between guard pages, and compiled for a baseline processor.
KERNEL_TESTS = tests/hashing tests/embedding tests/optim tests/graph tests/special tests/simt \
	tests/retrieval tests/io/test_plain_rows.py tests/io/test_text_rows.py tests/nn/test_dropout.py \
	tests/estimators
test-kernels: .venv/installed
	PYTHONPATH=tests .venv/bin/pytest -n auto --maxprocesses 4 -p guard_pages $(KERNEL_TESTS)
	NUMBA_CPU_NAME=generic .venv/bin/pytest -n auto --maxprocesses 4 $(KERNEL_TESTS)

# Huawei's interpreter and compiler, for x86-64. No NPU is needed.
test-ascend: .venv-ascend/installed
	.venv-ascend/bin/pytest -n auto --maxprocesses 4 -W ignore::DeprecationWarning \
		tests/ascend/test_lowering.py tests/devices/test_hashing.py tests/devices/test_top_k.py \
		tests/devices/test_graph.py tests/devices/test_attention.py tests/devices/test_embedding.py

# The Ascend C kernels on our model of the API, which the system's C++ compiler builds.
test-ascendc: .venv/installed
	.venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal --backend ascendc \
		tests/ascendc tests/devices

# MindSpore needs NumPy 1, so the hashes' fixed bits are checked under it too.
test-mindspore: .venv-mindspore/installed
	.venv-mindspore/bin/pytest -n auto --maxprocesses 4 --dist worksteal \
		tests/mindspore tests/hashing/test_vectors.py $(if $(DATA),--data="$(DATA)")

# `longtail warm` for every kind of saved layer, from an empty cache.
test-warm: .venv/installed
	.venv/bin/pytest -n auto --maxprocesses 4 tests/warm

bench-mindspore: .venv-mindspore/installed
	.venv-mindspore/bin/python -m benchmarks mindspore

# SUITES picks some of the benchmarks: make bench SUITES="hashing graph" DATA=folder
ifeq ($(DEVICE),cpu)
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(SUITES) $(if $(DATA),--data="$(DATA)")
else
# A device is measured in your own environment, which has its torch. Nothing is installed.
bench:
	$(MAKE) check-gpu OPTIONS="--restart --record $(OPTIONS)"
endif

# The whole check of a GPU, in your own environment too. With DEVICE=npu, of an NPU.
# OPTIONS are those of `python -m benchmarks.device_check`; RESULTS names its file.
DEVICE_CHECK = -m benchmarks.device_check $(if $(RESULTS),--results "$(RESULTS)") $(OPTIONS)
check-gpu:
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} exec $(PYTHON) $(DEVICE_CHECK) --backend $(BACKEND) \
		--device $(if $(filter cpu,$(DEVICE)),cuda,$(DEVICE))

# Write a check's winners into the package, and its figures into the docs. It needs no GPU.
record-gpu: .venv/installed
	.venv/bin/python $(DEVICE_CHECK) --no-run --record

# The same check in Triton's interpreter, with the packages of a common GPU image.
rehearse-gpu: .venv-gpu/installed
	PYTHONPATH=src exec .venv-gpu/bin/python $(DEVICE_CHECK) --rehearse

clean:
	rm -rf .venv .venv-demo .venv-bench .venv-ascend .venv-mindspore .venv-gpu

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

# Compiling every module of torch and the rest takes minutes, and the tests import few of them.
.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . --requirement requirements-dev.txt
	touch $@

# triton-ascend installs as `triton`, so it has an environment of its own.
.venv-ascend/installed: pyproject.toml requirements-ascend.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable '.[ascend-triton]' \
		--requirement requirements-ascend.txt
	touch $@

# MindSpore needs NumPy 1, and its tests show that it needs no torch.
.venv-mindspore/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable '.[mindspore]' 'pytest>=9' pytest-xdist
	touch $@

# longtail itself is not installed, as on a machine without a network.
.venv-gpu/installed: requirements-gpu.txt
	python3.12 -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement requirements-gpu.txt
	touch $@

# DGL's declared dependencies would replace torch, so it comes without them.
.venv-bench/installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . --requirement benchmarks/requirements.txt
	$(@D)/bin/pip install --quiet --no-deps dgl==2.1.0
	touch $@
