GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)/golangci-lint
# The slowest tests come first, so that the quick ones run while those wait.
MODULES := integration integration/newest . keyholdotel leader/keyholdcron cmd/keyhold bench

# Extra flags for go test, as in: make test TESTFLAGS='-run Reentry -v'
TESTFLAGS ?=
# Vetting is left to make vet.
GO_TEST := go test -count=1 -timeout 20m -vet=off
PACKAGES := $(patsubst %,./%/...,$(filter-out bench,$(MODULES)))

KEYHOLD_CHAOS_TIME ?= 5m
KEYHOLD_BADDAYS ?= default
MATRIX := redis-server valkey-server

# The suites that lean hardest on go-redis: retries, routing, failover, pub/sub and pools.
OLDEST_SUITES ?= ./goredis ./fastpath ./deployment ./overload

# The suites that show that servers can be killed, paused and failed over in containers.
DOCKER_SUITES ?= ./integration/testenv ./integration/goredis

.PHONY: test compile-tests test-docker sim test-oldest test-install test-matrix baddays chaos bench lint vet

# Every module but bench, on the newest dependencies and against real Redis servers.
test: compile-tests
	scripts/with-redis.sh $(GO_TEST) -race $(TESTFLAGS) $(PACKAGES)

# go test would compile beside the first suites, and leave them too little CPU for their leases.
compile-tests:
	@command -v cc >/dev/null || scripts/apt-install.sh gcc # the race detector needs it
	go list -race -test -export $(PACKAGES) >/dev/null

test-docker:
	KEYHOLD_TEST_BACKEND=docker scripts/with-redis.sh $(GO_TEST) -race $(TESTFLAGS) $(DOCKER_SUITES)

# The simulator's 1,000 schedules. Under the race detector, make test runs fewer.
sim:
	$(GO_TEST) $(TESTFLAGS) ./internal/sim/...

# Without the workspace, each module gets the oldest versions that it allows. The oldest
# miniredis compiles a script at every call and keeps a core busy, so the packages that
# use it take turns.
test-oldest:
	scripts/check-versions.sh
	GOWORK=off $(GO_TEST) -p 1 -short $(TESTFLAGS) ./...
	cd keyholdotel && GOWORK=off $(GO_TEST) $(TESTFLAGS) ./...
	cd leader/keyholdcron && GOWORK=off $(GO_TEST) $(TESTFLAGS) ./...
	cd integration && GOWORK=off ../scripts/with-redis.sh $(GO_TEST) $(TESTFLAGS) $(OLDEST_SUITES)

# The manual's ways to install, tried on a service outside the checkout.
test-install:
	scripts/check-install.sh

# The integration suites on Debian 13's Redis 8 and Valkey 8.
test-matrix:
	@failed=; for package in $(MATRIX); do \
		image=localhost/keyhold-test:trixie-$$package; \
		docker image inspect $$image >/dev/null 2>&1 || scripts/import-image.sh $$image trixie $$package || exit; \
		docker run --rm --pull never --network none $$image $$package --version; \
		KEYHOLD_TEST_BACKEND=docker KEYHOLD_TEST_IMAGE=$$image \
			scripts/with-redis.sh $(GO_TEST) -race $(TESTFLAGS) ./integration/... || failed="$$failed $$package"; \
	done; \
	[ -z "$$failed" ] || { echo "failed on:$$failed"; exit 1; }

# Every single fault, with what it costs and which overlaps stay possible. The servers have
# their own default timeouts, or short ones with KEYHOLD_BADDAYS=short.
baddays:
	KEYHOLD_BADDAYS=$(KEYHOLD_BADDAYS) KEYHOLD_TEST_BACKEND=local \
		scripts/with-redis.sh $(GO_TEST) -v $(TESTFLAGS) ./integration/baddays

# Fault injection. KEYHOLD_CHAOS_SEED, if given, picks the schedule.
chaos:
	KEYHOLD_CHAOS_TIME=$(KEYHOLD_CHAOS_TIME) KEYHOLD_TEST_BACKEND=local \
		scripts/with-redis.sh go test -race -count=1 ./integration/chaos -run TestChaos -v -timeout 0

bench:
	cd bench && KEYHOLD_TEST_BACKEND=local ../scripts/with-redis.sh go run .

# With -race it reads the packages that make test has compiled, and compiles none again.
lint:
	@$(GOLANGCI_LINT) version --short 2>/dev/null | grep -qxF $(GOLANGCI_LINT_VERSION:v%=%) || \
		go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	GOFLAGS="$$(go env GOFLAGS) -race" $(GOLANGCI_LINT) run $(PACKAGES) ./bench/...

# Each module must stand without the workspace, as it does for those who depend on it.
vet:
	export GOWORK=off; for module in $(MODULES); do \
		(cd $$module && go mod tidy -diff && go vet ./... && go build -o /dev/null ./...) || exit; \
	done
