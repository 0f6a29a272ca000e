version: "2"

run:
  tests: true
  timeout: 10m
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      # Clean-up code needs a context that outlives the test's own.
      context-background: false
  exclusions:
    rules:
      # Nothing can be done about a failed Close or a failed print.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked'
      # Examples unlock as users do; a loss is logged whether or not it is checked.
      - linters: [errcheck]
        path: example_test\.go
        source: '^\s*defer \w+\.Unlock\(\)'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
