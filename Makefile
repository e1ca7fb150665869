PYTHON ?= python3
TEST_ENV := .venv-test
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test lint gpu gpu-train docs

demo: .venv/installed
	.venv/bin/flowwalk demo --out out/demo

test: lint
	$(TEST_ENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(TEST_ENV)/installed
	$(TEST_ENV)/bin/ruff check .
	$(TEST_ENV)/bin/ruff format --check .
	$(TEST_ENV)/bin/mypy flowwalk_ros training

# On a machine with an NVIDIA GPU: the tests that need it, then the benchmark.
gpu: $(TEST_ENV)/installed
	$(TEST_ENV)/bin/python -c 'import tensorrt' || $(TEST_ENV)/bin/pip install -e '.[tensorrt]' || true
	$(TEST_ENV)/bin/python -m pytest -m gpu
	$(TEST_ENV)/bin/flowwalk benchmark --quality accurate

# On the same machine: renders and trains. Run it again to resume. ARGS may add --textures and --meshes.
gpu-train: $(TEST_ENV)/installed
	$(TEST_ENV)/bin/flowwalk train --recipe gpu --out out/gpu $(ARGS)

# Rewrites the files that are made from the settings' and topics' declarations.
docs: $(TEST_ENV)/installed
	$(TEST_ENV)/bin/python docs/generate.py

.venv/installed: setup.py
	$(PYTHON) -m venv .venv
	touch .venv/COLCON_IGNORE
	.venv/bin/pip install --quiet -e .
	touch $@

# With a ROS 2 install sourced, the tests use it. Without one, they get rclpy and DDS from PyPI.
$(TEST_ENV)/installed: setup.py $(wildcard test/requirements*.txt)
	$(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) $(TEST_ENV)
	touch $(TEST_ENV)/COLCON_IGNORE
	$(TEST_ENV)/bin/pip install --quiet -e '.[train,cluster]' -r test/requirements.txt \
		$(if $(ROS_DISTRO),$(if $(filter humble jazzy,$(ROS_DISTRO)),'numpy<2'),-r test/requirements-ros.txt)
	$(if $(ROS_DISTRO),,$(TEST_ENV)/bin/python test/standins/install.py)
	touch $@
