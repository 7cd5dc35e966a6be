version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A deferred Close is of something only read, or already closed and checked.
      - linters: [errcheck]
        source: '^\s*defer .*\.(Close|RemoveAll)\('
      # A command's output goes to a buffered writer, whose Flush is checked.
      - linters: [errcheck]
        source: 'fmt\.Fprint'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
