GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)/golangci-lint
MODULES := . keyholdotel leader/keyholdcron cmd/keyhold integration integration/newest bench

# Extra flags for go test, as in: make test TESTFLAGS='-run Reentry -v'
TESTFLAGS ?=
GO_TEST := go test -race -count=1 -timeout 20m $(TESTFLAGS)

KEYHOLD_CHAOS_TIME ?= 5m
MATRIX := redis-server valkey-server

.PHONY: test test-matrix chaos bench lint vet

# Every test, against real Redis servers.
test:
	scripts/with-redis.sh $(GO_TEST) $(patsubst %,./%/...,$(filter-out bench,$(MODULES)))

# The integration suites on Debian 13's Redis 8 and Valkey 8.
test-matrix:
	@failed=; for package in $(MATRIX); do \
		image=localhost/keyhold-test:trixie-$$package; \
		docker image inspect $$image >/dev/null 2>&1 || scripts/import-image.sh $$image trixie $$package || exit; \
		docker run --rm --pull never --network none $$image $$package --version; \
		KEYHOLD_TEST_BACKEND=docker KEYHOLD_TEST_IMAGE=$$image \
			scripts/with-redis.sh $(GO_TEST) ./integration/... || failed="$$failed $$package"; \
	done; \
	[ -z "$$failed" ] || { echo "failed on:$$failed"; exit 1; }

# Fault injection. KEYHOLD_CHAOS_SEED, if given, picks the schedule.
chaos:
	KEYHOLD_CHAOS_TIME=$(KEYHOLD_CHAOS_TIME) KEYHOLD_TEST_BACKEND=local \
		scripts/with-redis.sh go test -race -count=1 ./integration/chaos -run TestChaos -v -timeout 0

bench:
	cd bench && KEYHOLD_TEST_BACKEND=local ../scripts/with-redis.sh go run .

lint:
	@$(GOLANGCI_LINT) version --short 2>/dev/null | grep -qxF $(GOLANGCI_LINT_VERSION:v%=%) || \
		go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run ./...) || exit; done

vet:
	for module in $(MODULES); do (cd $$module && go vet ./... && go build -o /dev/null ./...) || exit; done
