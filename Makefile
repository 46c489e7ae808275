PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
XUANCE := .venv-xuance
SB3 := .venv-sb3
JAXMARL := .venv-jaxmarl
BENCHMARL := .venv-benchmarl
MFGLIB := .venv-mfglib
# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test parity lint docs bench bench-ppo bench-vmas bench-solver mfglib
.PHONY: $(addprefix measure-,results champion mean-fields paper teams defaults equilibria auctions)

train: $(READY)
	$(BIN)/marl train battle $(ARGS)

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal

parity: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal tests/parity

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 PATH=$(abspath $(BIN)):$$PATH mkdocs build

bench: $(READY) $(XUANCE)/.ready $(SB3)/.ready $(JAXMARL)/.ready
	$(BIN)/python -m benchmarks.throughput $(XUANCE)/bin/python $(SB3)/bin/python
	$(BIN)/python -m benchmarks.spread $(JAXMARL)/bin/python
	$(BIN)/python -m benchmarks.release

bench-ppo: $(READY) $(SB3)/.ready
	$(BIN)/python -m benchmarks.ppo $(SB3)/bin/python

bench-vmas: $(READY) $(BENCHMARL)/.ready
	$(BIN)/python -m benchmarks.navigation $(BENCHMARL)/bin/python

bench-solver: $(READY) $(MFGLIB)/.ready
	$(MFGLIB)/bin/python -m benchmarks.solving
	$(BIN)/python -m benchmarks.large_model

mfglib: $(MFGLIB)/.ready
	$(MFGLIB)/bin/python -m experiments.mfglib_answers

# Each measures one page of the manual again. A study carries on from what runs/ already holds.
RUN := $(BIN)/python -m

measure-results: bench bench-ppo bench-vmas
	set -e; for name in workers scale replay crowd replicas; do $(RUN) benchmarks.$$name; done
	$(RUN) benchmarks.strength runs/strength
	$(RUN) experiments.presets

measure-champion: $(READY)
	$(RUN) experiments.champion.strength

measure-mean-fields: $(READY)
	$(RUN) experiments.shocks
	$(RUN) experiments.systemic_risk
	set -e; for name in drifting battle narrow_view; do $(RUN) experiments.$$name; done
	$(RUN) marl sweep battle-strong seed=101 --out runs/battle-strong
	$(RUN) experiments.shuffle runs/battle-strong/*101*/

measure-paper: $(READY)
	set -e; for name in ising squeeze tournament; do $(RUN) experiments.$$name; done

measure-teams: $(READY)
	set -e; for name in two_step foraging spread; do $(RUN) experiments.$$name; done

measure-defaults: $(READY)
	$(RUN) experiments.defaults

measure-equilibria: $(READY)
	$(RUN) experiments.equilibria
	$(RUN) experiments.best_responses $(patsubst %,runs/equilibria/%/omd/*101/,crowd linear-quadratic left-right epidemic)

measure-auctions: $(READY)
	$(RUN) experiments.auctions

$(READY): requirements.txt setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

# Without its own requirements, which add torchvision, unused by its MFQ, and so another torch.
$(XUANCE)/.ready: benchmarks/xuance-requirements.txt
	$(PYTHON) -m venv $(XUANCE)
	$(XUANCE)/bin/pip install -q -r $<
	$(XUANCE)/bin/pip install -q --no-deps xuance==1.4.4
	touch $@

$(SB3)/.ready: benchmarks/sb3-requirements.txt
	$(PYTHON) -m venv $(SB3)
	$(SB3)/bin/pip install -q -c requirements.txt -r $<
	touch $@

$(JAXMARL)/.ready: benchmarks/jaxmarl-requirements.txt
	$(PYTHON) -m venv $(JAXMARL)
	$(JAXMARL)/bin/pip install -q -r $<
	touch $@

$(BENCHMARL)/.ready: benchmarks/benchmarl-requirements.txt
	$(PYTHON) -m venv $(BENCHMARL)
	$(BENCHMARL)/bin/pip install -q -c requirements.txt -r $<
	touch $@

# It pins older versions of packages that the tests need.
$(MFGLIB)/.ready: experiments/mfglib-requirements.txt
	$(PYTHON) -m venv $(MFGLIB)
	$(MFGLIB)/bin/pip install -q -r $< -e .
	touch $@
