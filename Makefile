VENV := .venv
BIN := $(VENV)/bin
TOOLS := .cache/uv
SEAWEEDFS := .cache/seaweedfs
UV := $(TOOLS)/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(VENV) \
	--constraints constraints.txt --build-constraints constraints.txt
export PATH := $(abspath $(BIN)):$(PATH):$(abspath $(SEAWEEDFS))/bin

.PHONY: run test test-presets test-cluster install seaweedfs constraints upgrade

run: install
	$(BIN)/dvc repro
	@$(BIN)/veilmatch summary

test: install
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-presets: install
	$(BIN)/pytest -m presets

test-cluster: install
	$(BIN)/pytest -m "not presets" tests/cluster

seaweedfs: $(SEAWEEDFS)/bin/weed

$(SEAWEEDFS)/bin/weed:
	micromamba create --quiet --yes --prefix "$(abspath $(SEAWEEDFS))" --channel conda-forge seaweedfs

install: $(VENV)/installed

# uv finds or downloads the Python version in .python-version, whichever Python installed it.
# `cd /` prevents pyenv from requiring that version first.
$(UV):
	cd / && python3 -m venv "$(abspath $(TOOLS))"
	$(TOOLS)/bin/pip install --quiet --constraint constraints.txt uv

$(VENV)/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --allow-existing $(VENV)
	$(INSTALL) --editable ".[pipeline]" --group dev
	touch $@

# `constraints` changes only the pins that pyproject.toml requires; `upgrade` renews all of them.
upgrade: COMPILE_FLAGS := --upgrade
constraints upgrade: | $(UV)
	$(UV) pip compile --quiet --universal --python-version $$(cat .python-version) $(COMPILE_FLAGS) \
		--all-extras --group bench --group build --group dev \
		--no-annotate --custom-compile-command "make upgrade" --output-file constraints.txt pyproject.toml

# make parameters LFW=DIR PACK=DIR rebuilds the default model's shipped parameters.
PARAMETERS := components/veilmatch/artifacts/parameters/buffalo_sc/2
.PHONY: parameters
parameters: install
	rm -rf .cache/parameters $(PARAMETERS)
	$(BIN)/veilmatch import-model "$(PACK)" -o .cache/parameters/imported
	$(BIN)/veilmatch calibrate "$(LFW)" --dataset lfw --max-photos 5000 \
		--model .cache/parameters/imported -o .cache/parameters/calibrated
	mkdir $(PARAMETERS)
	cd .cache/parameters/calibrated && \
		cp thresholds.json quality.safetensors impostors.safetensors "$(abspath $(PARAMETERS))"

# make bench BENCH="--data DIR --face-model DIR --iris-model DIR --facenet-weights FILE [ROW...]"
.PHONY: bench
bench: $(VENV)/bench-installed
	$(BIN)/python -m benchmarks.speed $(BENCH)

$(VENV)/bench-installed: $(VENV)/installed | $(UV)
	$(INSTALL) --group bench
	touch $@
