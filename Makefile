# The ROS wheels have no build for anything newer than .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
# An editable install copies these, so it is redone when they change.
INSTALLED_FILES := pyproject.toml setup.py CMakeLists.txt package.xml \
	$(wildcard requirements*.txt msg/* srv/* scripts/* launch/*.py examples/*.py config/*.*)

export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
# The hub client's connections fail now and then if this is set to more than 24 days.
test: export HF_HUB_ETAG_TIMEOUT := 3600

.PHONY: setup demo test faults soak lint

setup: .venv/installed

.venv/installed: $(INSTALLED_FILES)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[demo,dev]'
	touch $@

demo: setup
	$(BIN)/python -m instseg_ros.ros.demo $(if $(INPUT),"$$INPUT") $(if $(TRACK),--track)

test: setup
	$(BIN)/pytest

faults: setup
	$(BIN)/pytest test/ros/test_faults.py

soak: setup
	$(BIN)/python test/soak.py
	$(BIN)/python test/placing.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
