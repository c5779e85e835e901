# Every target sets up what it needs, given Python 3.11 or later.
PYTHON ?= python3

BIN := .venv/bin
INSTALLED := .venv/.installed
SAM := .venv/sam/bin/sam

export SAM_CLI_TELEMETRY := 0
# Where this is set, each of the many processes that the tests start compiles every SDK anew.
unexport PYTHONDONTWRITEBYTECODE

# $(call option,NAME,flag) passes NAME on if it was typed after `make`. A variable that merely
# lies around in the shell must not choose a cluster.
option = $(if $(findstring command,$(origin $1)),--$2="$$$1")
TARGET = $(call option,CLUSTER,cluster) $(call option,STACK,stack)

CLOUD := aws
ifeq ($(CLOUD),aws)
DEPLOY = tools.deploy.aws.deploy --sam=$(SAM)
DEPLOY_NEEDS = $(SAM)
INVOKE = tools.deploy.aws.invoke
else ifeq ($(CLOUD),oci)
DEPLOY = tools.deploy.oci.deploy $(call option,IMAGE,image)
INVOKE = tools.deploy.oci.invoke
else
$(error CLOUD must be aws or oci, not "$(CLOUD)")
endif

.PHONY: help install demo test test-alerts soak lint docs sandbox bench build release deploy invoke-remote smoke lock
.DELETE_ON_ERROR:

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## create .venv with nodetide and the development tools

demo: $(INSTALLED) ## watch a simulated week of a small cluster [CLOUD=oci]
	@$(BIN)/nodetide demo $(call option,CLOUD,cloud-provider)

test: $(INSTALLED) $(SAM) ## run every test
	$(BIN)/pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder

test-alerts: ## test the Prometheus rules with promtool, which must be on PATH
	promtool check rules deploy/prometheus/alerts.yaml
	promtool test rules tests/delivery/alerts_test.yaml

soak: $(INSTALLED) ## run the randomized safety test for 100,000 reconcile loops [ARGS="options"]
	$(BIN)/python -m tests.safety.soak $(ARGS)

lint: $(INSTALLED) ## check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED) ## write the generated parts of the manual
	$(BIN)/python -m tools.docs

sandbox: $(INSTALLED) ## run a local control plane and a mock cloud until interrupted [CLOUD=oci] [ARGS="flags"]
	@$(if $(ARGS),$(BIN)/python -m tools.rbac $(ARGS) > $(BIN)/../sandbox-rbac.yaml)
	@$(BIN)/python -m tools.sandbox $(call option,CLOUD,cloud-provider) $(if $(ARGS),--rbac=$(BIN)/../sandbox-rbac.yaml -- $(ARGS))

bench: $(INSTALLED) ## run the benchmarks [ARGS="names and options"]
	@$(BIN)/python -m benchmarks $(ARGS)

build: $(INSTALLED) $(SAM) ## check the template and build it into .aws-sam
	$(SAM) validate --lint --region us-east-1
	$(SAM) build

release: $(INSTALLED) ## build into dist all that deploys on AWS without this checkout
	@$(BIN)/python -m tools.artifacts.release dist

deploy: $(INSTALLED) $(DEPLOY_NEEDS) ## build and deploy: CLUSTER=name [ARGS="flags"] [PARAMS=file.yaml] [STACK=name] [RBAC=print] [CLOUD=oci IMAGE=repository]
	@$(BIN)/python -m $(DEPLOY) $(TARGET) $(call option,ARGS,args) \
		$(call option,PARAMS,params) $(call option,RBAC,rbac)

invoke-remote: $(INSTALLED) ## call the deployed function: CLUSTER=name EVENT=events/schedule.json [STACK=name] [CLOUD=oci]
	@$(BIN)/python -m $(INVOKE) $(TARGET) $(call option,EVENT,event)

smoke: $(INSTALLED) ## have the deployed nodetide add a node and remove it: CLUSTER=name [GROUP=name] [YES=1] [CLOUD=oci]
	@exec $(BIN)/python -m tools.smoke --cloud=$(CLOUD) $(call option,CLUSTER,cluster) $(call option,ARGS,args) \
		$(call option,GROUP,group) $(call option,NAMESPACE,namespace) \
		$(call option,POD_IMAGE,image) $(call option,YES,yes)

COMPILE = $(BIN)/uv pip compile --quiet --no-header --no-annotate
EVERYWHERE = --universal --python-version=3.11 --fork-strategy=fewest
UPGRADING = $(if $(UPGRADE),--upgrade)

lock: $(BIN)/uv ## pin what pyproject.toml asks for; UPGRADE=1 moves to the newest versions
	$(COMPILE) $(EVERYWHERE) $(UPGRADING) pyproject.toml --all-extras --group=dev \
		-o requirements/dev.txt
	$(COMPILE) $(EVERYWHERE) $(UPGRADING) --group=sam -o requirements/sam.txt
	$(COMPILE) --python-version=3.13 --python-platform=linux pyproject.toml --extra=aws \
		--constraints=requirements/dev.txt --excludes=requirements/not-deployed.txt \
		-o requirements/lambda.txt
	$(COMPILE) --python-version=3.12 --python-platform=linux pyproject.toml --extra=oci \
		--group=fdk --constraints=requirements/dev.txt \
		--excludes=requirements/not-deployed.txt -o requirements/oci.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "nodetide needs Python 3.11 or later: try make PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint=requirements/dev.txt uv

$(INSTALLED): pyproject.toml requirements/dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python=$(BIN)/python -r requirements/dev.txt -e .
	@touch $@

$(SAM): requirements/sam.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python=$(BIN)/python .venv/sam
	$(BIN)/uv pip install --quiet --python=.venv/sam/bin/python -r requirements/sam.txt
	@touch $@

# `sam build` calls these, one for each resource that it builds.
.PHONY: build-CoreLayer build-ReconcileFunction build-LifecycleFunction

build-CoreLayer: $(INSTALLED)
	$(BIN)/python -m tools.artifacts.build layer "$(ARTIFACTS_DIR)"

build-ReconcileFunction: $(INSTALLED)
	$(BIN)/python -m tools.artifacts.build reconcile "$(ARTIFACTS_DIR)"

build-LifecycleFunction: $(INSTALLED)
	$(BIN)/python -m tools.artifacts.build lifecycle "$(ARTIFACTS_DIR)"
