PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.15
NEWEST_PYG_PYTHON ?= python3.14
DEVICE ?= cpu
# Whose kernels an NPU runs: triton or ascendc.
BACKEND ?= triton

# The tests start many interpreters, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-commands test-torch test-devices test-kernels test-ascend test-ascendc \
	test-mindspore test-warm test-oldest test-newest test-install test-arm bench bench-mindspore \
	check-gpu record-gpu rehearse-gpu clean

PARALLEL = -n auto --maxprocesses 4 --dist worksteal
# DATA names the folder of real data sets. Without it, the tests that need them are skipped.
WITH_DATA = $(if $(DATA),--data="$(DATA)")

demo: .venv-demo/installed
	.venv-demo/bin/longtail demo

# `make test` keeps under ten minutes from cold by leaving these to their own targets.
COMMAND_TESTS = tests/cli tests/workflows tests/round_trips tests/examples tests/test_docs.py
TORCH_TESTS = tests/nn tests/pyg tests/tools tests/distributed
DEVICE_TESTS = tests/devices tests/device_check tests/test_backend.py

test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest $(PARALLEL) $(WITH_DATA) \
		$(addprefix --ignore=,$(COMMAND_TESTS) $(TORCH_TESTS) $(DEVICE_TESTS) tests/test_targets.py)

test-commands: .venv/installed
	.venv/bin/pytest $(PARALLEL) $(WITH_DATA) $(COMMAND_TESTS)

test-torch: .venv/installed
	.venv/bin/pytest $(PARALLEL) $(WITH_DATA) $(TORCH_TESTS)

test-devices: .venv/installed
	.venv/bin/pytest $(PARALLEL) $(WITH_DATA) --device $(DEVICE) $(DEVICE_TESTS)

# All four sets of tests, on the lowest versions that pyproject.toml admits. The `cuda` and `onnx`
# extras need a later torch than the rest, so they have a second environment.
test-oldest: .venv-oldest/installed .venv-oldest-cuda/installed
	.venv-oldest/bin/pytest $(PARALLEL) --without onnx --without onnxscript \
		--ignore tests/devices --ignore tests/device_check
	.venv-oldest-cuda/bin/pytest $(PARALLEL) tests/devices tests/device_check tests/tools

# The same on the highest. PyG holds Python and torch back, so it has a second environment.
test-newest: .venv-newest/installed .venv-newest-pyg/installed
	.venv-newest/bin/pytest $(PARALLEL) --without torch_geometric --without onnxruntime
	.venv-newest-pyg/bin/pytest $(PARALLEL) $$(grep -rlE --include='test_*.py' \
		'^(import|from) (torch_geometric|longtail.pyg|convs|pyg)' tests)

# The CPU kernels' tests again: between guard pages, and compiled for other processors.
KERNEL_TESTS = tests/hashing tests/embedding tests/optim tests/graph tests/special tests/simt \
	tests/retrieval tests/io/test_plain_rows.py tests/io/test_text_rows.py tests/nn/test_dropout.py \
	tests/estimators
test-kernels: .venv/installed
	PYTHONPATH=tests .venv/bin/pytest $(PARALLEL) -p guard_pages $(KERNEL_TESTS)
	NUMBA_CPU_NAME=generic .venv/bin/pytest $(PARALLEL) $(KERNEL_TESTS)
	.venv/bin/pytest $(PARALLEL) tests/test_targets.py

# The kernels on 64-bit Arm, under user-mode QEMU. For Debian on x86-64, with Debian's release of
# Python. Hashes and samples must have the same bits on both. Emulation is slow, so ARM_TESTS names
# few tests. Those that build C with the system's compiler cannot run there.
ARM_EXACT = '^(hash_|as_ids|unique|slot_table|from_|sample|loader)'
ARM_TESTS = tests/hashing/test_vectors.py tests/runtime/test_vector.py tests/io/test_text_rows.py \
	tests/io/test_plain_rows.py tests/optim/test_rounding.py tests/retrieval/test_top_k.py \
	tests/graph/test_aggregate.py tests/special/test_interface.py tests/simt/test_maths_more.py \
	tests/graph/test_biased_sampling.py::test_samples_are_the_same_everywhere
test-arm: export PYTHONPATH = src
test-arm: .venv-arm/installed
	.venv-arm/bin/python -m longtail doctor --device cpu
	.venv/bin/python tests/release/digests.py $(ARM_EXACT) > .venv-arm/x86.txt
	.venv-arm/bin/python tests/release/digests.py $(ARM_EXACT) > .venv-arm/arm.txt
	diff .venv-arm/x86.txt .venv-arm/arm.txt
	.venv-arm/bin/python -m pytest $(ARM_TESTS)

# Huawei's interpreter and compiler, for x86-64. No NPU is needed.
test-ascend: .venv-ascend/installed
	.venv-ascend/bin/pytest $(PARALLEL) -W ignore::DeprecationWarning \
		tests/ascend/test_lowering.py tests/devices/test_hashing.py tests/devices/test_top_k.py \
		tests/devices/test_graph.py tests/devices/test_attention.py tests/devices/test_embedding.py

# The Ascend C kernels on our model of the API, which the system's C++ compiler builds.
test-ascendc: .venv/installed
	.venv/bin/pytest $(PARALLEL) --backend ascendc \
		tests/ascendc tests/devices

# MindSpore needs NumPy 1, so the hashes' fixed bits are checked under it too.
test-mindspore: .venv-mindspore/installed
	.venv-mindspore/bin/pytest $(PARALLEL) \
		tests/mindspore tests/hashing/test_vectors.py $(WITH_DATA)

# `longtail warm` for every kind of saved layer, from an empty cache.
test-warm: .venv/installed
	.venv/bin/pytest $(PARALLEL) tests/warm

# Each extra's first example, installed from a wheel and from a git URL. EXTRAS="none pyg" picks some.
test-install:
	$(PYTHON) -m venv .venv-install
	.venv-install/bin/pip install --quiet --upgrade uv
	.venv-install/bin/python scripts/check_install.py $(EXTRAS)

bench-mindspore: .venv-mindspore/installed
	.venv-mindspore/bin/python -m benchmarks mindspore

# SUITES picks some of the benchmarks: make bench SUITES="hashing graph" DATA=folder
ifeq ($(DEVICE),cpu)
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(SUITES) $(WITH_DATA)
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
	rm -rf .venv .venv-*

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

# Compiling every module of torch and the rest takes minutes, and the tests import few of them.
.venv/installed: pyproject.toml requirements-dev.txt requirements-test.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . --requirement requirements-dev.txt
	touch $@

# $(call install-range,PYTHON,lowest-direct or highest,EXTRAS). pip cannot ask for the lowest; uv can.
define install-range
	$(1) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip compile --quiet --python $(@D) --resolution $(2) $(addprefix --extra ,$(3)) \
		pyproject.toml --output-file $(@D)/versions.txt
	$(@D)/bin/uv pip install --quiet --python $(@D) --editable . \
		--requirements $(@D)/versions.txt --requirements requirements-test.txt
	touch $@
endef

.venv-oldest/installed: pyproject.toml requirements-test.txt
	$(call install-range,$(OLDEST_PYTHON),lowest-direct,torch pyg plot sklearn)

.venv-oldest-cuda/installed: pyproject.toml requirements-test.txt
	$(call install-range,$(OLDEST_PYTHON),lowest-direct,cuda onnx pyg plot)

.venv-newest/installed: pyproject.toml requirements-test.txt
	$(call install-range,$(NEWEST_PYTHON),highest,cuda onnx plot sklearn)

.venv-newest-pyg/installed: pyproject.toml requirements-test.txt
	$(call install-range,$(NEWEST_PYG_PYTHON),highest,pyg)

.venv-arm/installed: .venv/installed scripts/arm_python.sh
	scripts/arm_python.sh $(@D) .venv/bin/python . \
		hypothesis mmh3 mpmath pandas polars pytest scikit-learn torch-geometric xxhash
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
