version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test: {begin: false}
      benchmark: {begin: false}
      tb: {begin: false}
    # The layers of docs/architecture.md, from the top. Each rule denies one layer's packages to every layer below it.
    # A package that no rule names, such as internal/jsonx, is at the bottom. Tests may import upwards.
    depguard:
      rules:
        commands:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/cli, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/demo, desc: imports point down the layers}
        wiring:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast$, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/holdfasttest, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/testenv, desc: imports point down the layers}
        interfaces:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/httpapi, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/gateway, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/endpoint, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/dashboard, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/batchfile, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/metrics, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/tracing, desc: imports point down the layers}
        services:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing,consumer,client,dlq,internal/batch,internal/budget,internal/membership,internal/ingest,internal/maintenance,internal/archiver}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/consumer, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/client, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/dlq, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/batch, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/budget, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/membership, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/ingest, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/maintenance, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/archiver, desc: imports point down the layers}
        logic:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing,consumer,client,dlq,internal/batch,internal/budget,internal/membership,internal/ingest,internal/maintenance,internal/archiver,internal/engine,internal/scheduler,internal/admission,config}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/engine, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/scheduler, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/admission, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/config, desc: imports point down the layers}
        adapters:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing,consumer,client,dlq,internal/batch,internal/budget,internal/membership,internal/ingest,internal/maintenance,internal/archiver,internal/engine,internal/scheduler,internal/admission,config,handlers,internal/llm,internal/mcpclient,internal/search,internal/httpclient,internal/inprocess,internal/store}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/handlers, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/llm, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/mcpclient, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/search, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/httpclient, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/inprocess, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/store, desc: imports point down the layers}
        rules:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing,consumer,client,dlq,internal/batch,internal/budget,internal/membership,internal/ingest,internal/maintenance,internal/archiver,internal/engine,internal/scheduler,internal/admission,config,handlers,internal/llm,internal/mcpclient,internal/search,internal/httpclient,internal/inprocess,internal/store,policy,internal/ratelimit}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/policy, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/ratelimit, desc: imports point down the layers}
        leaves:
          files:
            - $all
            - "!$test"
            - "!${base-path}/*.go"
            - "!${base-path}/{cmd,scripts,examples,internal/cli,internal/demo,holdfasttest,internal/testenv,internal/integration,internal/storedtest,internal/httpapi,internal/gateway,internal/endpoint,internal/dashboard,internal/batchfile,internal/metrics,internal/tracing,consumer,client,dlq,internal/batch,internal/budget,internal/membership,internal/ingest,internal/maintenance,internal/archiver,internal/engine,internal/scheduler,internal/admission,config,handlers,internal/llm,internal/mcpclient,internal/search,internal/httpclient,internal/inprocess,internal/store,policy,internal/ratelimit,job,internal/record,breakers,embedded,internal/history,internal/tmpl,internal/table,internal/schema,internal/redact}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/job, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/record, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/breakers, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/embedded, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/history, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/tmpl, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/table, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/schema, desc: imports point down the layers}
            - {pkg: github.com/holdfast/holdfast/internal/redact, desc: imports point down the layers}
        no-server:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd/worker,cmd/submit,scripts,examples,holdfasttest,internal/testenv,embedded}/**"
          deny:
            - {pkg: github.com/holdfast/holdfast/embedded, desc: the client and the library must not link the NATS server}
            - {pkg: github.com/nats-io/nats-server, desc: the client and the library must not link the NATS server}
        no-nats:
          files:
            - "${base-path}/{internal/engine,internal/scheduler,internal/admission,internal/ratelimit,internal/llm,internal/record,policy,handlers,breakers,job,config}/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io, desc: running a job needs no queue}
  exclusions:
    presets: [std-error-handling]
    rules:
      # These tests stall responses on purpose, and close their connections. Closing a body would read it.
      - {path: scripts/apitest/(memory|history)_test\.go, linters: [bodyclose]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/holdfast/holdfast]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
