# Each target makes the environment that it needs, under .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE := setup.py $(shell find src -type f -not -path '*.egg-info/*')
KALDI_BIN ?= $(CURDIR)/.kaldi/bin
export KALDI_BIN

.PHONY: demo test test-all lint bench kaldi clean

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.extra-test
	$(BIN)/python -m pytest $(ARGS)

# Installs Kaldi, the peers and the frameworks, and lets no test skip for want of them.
test-all: kaldi $(VENV)/.extra-references
	KALDIIO_FAST_REQUIRE_REFERENCES=1 $(MAKE) test

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter %.pyx %.pxi %.pxd,$(NATIVE))
	$(BIN)/mypy

bench: $(VENV)/.built $(VENV)/.extra-references
	$(BIN)/python -m benchmarks $(ARGS)

kaldi: $(KALDI_BIN)/copy-feats

$(KALDI_BIN)/copy-feats:
	micromamba create --yes --quiet --prefix $(CURDIR)/.kaldi --channel conda-forge 'kaldi=*=cpu*'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml $(NATIVE) | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/.extra-%: pyproject.toml | $(VENV)/.built
	$(PIP) $$($(BIN)/python tools/extra_requirements.py $*)
	@touch $@

clean:
	rm -rf $(VENV) .kaldi build dist *.egg-info kaldiio_fast/*.so
