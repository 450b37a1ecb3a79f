openapi: 3.0.3
info:
  title: Holdfast
  version: "1"
  description: The HTTP API of a Holdfast worker. Any worker responds for every worker on the same NATS and namespace.
servers:
  - url: http://127.0.0.1:8742
security:
  - token: []
  - {}
paths:
  /jobs:
    get:
      operationId: listJobs
      summary: List jobs, newest first. since and until apply to the time of creation
      parameters:
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/pipeline"
        - $ref: "#/components/parameters/state"
        - $ref: "#/components/parameters/level"
        - $ref: "#/components/parameters/provider"
        - $ref: "#/components/parameters/batch"
        - $ref: "#/components/parameters/sinceTime"
        - $ref: "#/components/parameters/untilTime"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/jobCursor"
      responses:
        "200":
          description: One page of jobs
          content: {application/json: {schema: {$ref: "#/components/schemas/JobPage"}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: submitJob
      summary: Submit a job
      parameters:
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/Idempotency-Key"
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/JobRequest"}}}
      responses:
        "200":
          description: The job is in a terminal state
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        "202":
          description: The job is stored and unfinished
          headers:
            Location: {required: true, schema: {type: string}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        "507":
          description: The disk is nearly full (disk_full), and the job was not stored
          content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
        default: {$ref: "#/components/responses/Problem"}
  /jobs/{id}:
    get:
      operationId: getJob
      summary: Read a job
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/include"
      responses:
        "200":
          description: The job, in any state
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: cancelJob
      summary: Cancel a job
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The cancelled job
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        default: {$ref: "#/components/responses/Problem"}
  /jobs/{id}/events:
    get:
      operationId: getJobEvents
      summary: Follow a job
      parameters:
        - $ref: "#/components/parameters/id"
        - {name: Last-Event-ID, in: header, description: "The id of the last event received", schema: {type: string}}
      responses:
        "200":
          description: "The events step (a Step), delta ({text}), reset ({}) and end (the Job)"
          content: {text/event-stream: {}}
        default: {$ref: "#/components/responses/Problem"}
  /usage:
    get:
      operationId: getUsage
      summary: Sum the tokens and the cost of the jobs that ended in a period
      parameters:
        - $ref: "#/components/parameters/by"
        - $ref: "#/components/parameters/sinceTime"
        - $ref: "#/components/parameters/untilTime"
      responses:
        "200":
          description: The totals, sorted by group
          content: {application/json: {schema: {$ref: "#/components/schemas/UsageTotals"}}}
        default: {$ref: "#/components/responses/Problem"}
  /batches:
    get:
      operationId: listBatches
      summary: List the batches
      responses:
        "200":
          description: The batches
          content: {application/json: {schema: {$ref: "#/components/schemas/Batches"}}}
        default: {$ref: "#/components/responses/Problem"}
  /batches/{name}:
    get:
      operationId: getBatch
      summary: Read a batch's progress
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: The batch
          content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteBatch
      summary: Delete a batch and its results
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: What was deleted
          content: {application/json: {schema: {$ref: "#/components/schemas/Deleted"}}}
        default: {$ref: "#/components/responses/Problem"}
  /batches/{name}/results:
    get:
      operationId: getBatchResults
      summary: Stream a batch's rows in their current state
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: One BatchResult per line, in input order. A failure during the response aborts the connection
          content: {application/jsonl: {}}
        default: {$ref: "#/components/responses/Problem"}
  /batches/{name}/{action}:
    post:
      operationId: setBatch
      summary: Pause, resume or cancel a batch
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/batchAction"
        - $ref: "#/components/parameters/budget"
      responses:
        "200":
          description: The batch
          content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}
        default: {$ref: "#/components/responses/Problem"}
  /pipelines:
    get:
      operationId: listPipelines
      summary: List the pipelines
      responses:
        "200":
          description: The pipelines, by name
          content: {application/json: {schema: {$ref: "#/components/schemas/Pipelines"}}}
        default: {$ref: "#/components/responses/Problem"}
  /pipelines/{name}/{action}:
    post:
      operationId: setPipeline
      summary: Pause or resume a pipeline for all workers
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/pipelineAction"
      responses:
        "200":
          description: The pipeline
          content: {application/json: {schema: {$ref: "#/components/schemas/Pipeline"}}}
        default: {$ref: "#/components/responses/Problem"}
  /circuits:
    get:
      operationId: listCircuits
      summary: List the breakers
      responses:
        "200":
          description: The breakers, by name
          content: {application/json: {schema: {$ref: "#/components/schemas/Circuits"}}}
        default: {$ref: "#/components/responses/Problem"}
  /circuits/{name}/{action}:
    post:
      operationId: setCircuit
      summary: Override a circuit breaker for all workers
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/circuitAction"
        - $ref: "#/components/parameters/for"
      responses:
        "200":
          description: The breaker
          content: {application/json: {schema: {$ref: "#/components/schemas/Circuit"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq:
    get:
      operationId: listLetters
      summary: List dead letters
      parameters:
        - $ref: "#/components/parameters/pipeline"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/component"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/older_than"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A page, oldest first
          content: {application/json: {schema: {$ref: "#/components/schemas/LetterPage"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq/stats:
    get:
      operationId: countLetters
      summary: Count dead letters
      responses:
        "200":
          description: The counts
          content: {application/json: {schema: {$ref: "#/components/schemas/LetterStats"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq/replay:
    post:
      operationId: replayLetters
      summary: Replay the dead letters that ids, filters or all select
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ReplayRequest"}}}
      responses:
        "200":
          description: The counts of matched, replayed and skipped dead letters
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq/retry/{id}:
    post:
      operationId: retryLetter
      summary: Replay one dead letter
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The job and its status when the wait ended
          content: {application/json: {schema: {$ref: "#/components/schemas/Retried"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq/resolve/{id}:
    post:
      operationId: resolveLetter
      summary: Complete a dead job with an output that you provide
      parameters:
        - $ref: "#/components/parameters/id"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Resolution"}}}
      responses:
        "200":
          description: The done job
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        default: {$ref: "#/components/responses/Problem"}
  /dlq/{id}:
    get:
      operationId: getLetter
      summary: Read a dead letter
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The dead letter
          content: {application/json: {schema: {$ref: "#/components/schemas/Letter"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: purgeLetter
      summary: Delete a dead letter and its job
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: What was deleted
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: Run an OpenAI chat request through the pipeline that model names
      parameters:
        - $ref: "#/components/parameters/Idempotency-Key"
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}
      responses:
        "200":
          description: The answer, as events if stream is true
          content: {application/json: {schema: {$ref: "#/components/schemas/ChatCompletion"}}, text/event-stream: {}}
          headers:
            X-Holdfast-Job-Id: {required: true, schema: {type: string}}
            X-Holdfast-Degradation-Level: {description: Not sent with a stream, schema: {$ref: "#/components/schemas/Level"}}
            X-Holdfast-Provider: {description: Not sent with a stream, schema: {type: string}}
        "507":
          description: The disk is nearly full (disk_full), and the request was not run
          content: {application/json: {schema: {$ref: "#/components/schemas/OpenAIProblem"}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/responses:
    post:
      operationId: createResponse
      summary: Run a request of the OpenAI Responses API through the pipeline that model names
      parameters:
        - $ref: "#/components/parameters/Idempotency-Key"
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ModelRequest"}}}
      responses:
        "200":
          description: The response, as events if stream is true
          content: {application/json: {schema: {type: object}}, text/event-stream: {}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/responses/{id}:
    get:
      operationId: getResponse
      summary: Read a response, or resume the stream of a background response
      parameters:
        - $ref: "#/components/parameters/id"
        - {name: stream, in: query, schema: {type: boolean}}
        - {name: starting_after, in: query, description: "The sequence_number of the last event received", schema: {type: integer}}
      responses:
        "200":
          description: The response, as events if stream is true
          content: {application/json: {schema: {type: object}}, text/event-stream: {}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
    delete:
      operationId: deleteResponse
      summary: Delete a response and its job
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The confirmation
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/responses/{id}/cancel:
    post:
      operationId: cancelResponse
      summary: Cancel a response
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The response
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/messages:
    post:
      operationId: createMessage
      summary: Run a request of the Anthropic Messages API through the pipeline that model names
      parameters:
        - $ref: "#/components/parameters/Idempotency-Key"
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ModelRequest"}}}
      responses:
        "200":
          description: The message, as events if stream is true
          content: {application/json: {schema: {type: object}}, text/event-stream: {}}
        default: {$ref: "#/components/responses/AnthropicProblem"}
  /v1/embeddings:
    post:
      operationId: createEmbeddings
      summary: Run an OpenAI embeddings request through the pipeline that model names
      parameters:
        - $ref: "#/components/parameters/Idempotency-Key"
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ModelRequest"}}}
      responses:
        "200":
          description: The vectors
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/models/{id}:
    get:
      operationId: getModel
      summary: Read a pipeline as a model, in Anthropic's format if the request has anthropic-version
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: The model
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /v1/models:
    get:
      operationId: listModels
      summary: List the pipelines as models, in Anthropic's format if the request has anthropic-version
      responses:
        "200":
          description: The models
          content: {application/json: {schema: {$ref: "#/components/schemas/Models"}}}
        default: {$ref: "#/components/responses/OpenAIProblem"}
  /status:
    get:
      operationId: getStatus
      summary: Read the health, breakers, pipelines, workers and totals
      responses:
        "200":
          description: The status
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Problem"}
  /health:
    get:
      operationId: getHealth
      summary: Read the degradation level
      responses:
        "200":
          description: The health. The status is 200 at every level
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: live
      summary: Check liveness
      security: []
      responses:
        "200":
          description: The process is up
          content: {application/json: {schema: {$ref: "#/components/schemas/Probe"}}}
        default: {$ref: "#/components/responses/Problem"}
  /readyz:
    get:
      operationId: ready
      summary: Check readiness
      security: []
      responses:
        "200":
          description: The worker is fetching jobs
          content: {application/json: {schema: {$ref: "#/components/schemas/Probe"}}}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Scrape Prometheus metrics
      responses:
        "200":
          description: The metrics
          content: {"text/plain": {}, "application/openmetrics-text": {}}
        default: {$ref: "#/components/responses/Problem"}
  /:
    get:
      operationId: getDashboard
      summary: Open the dashboard
      security: []
      responses:
        "200":
          description: The page
          content: {"text/html": {}}
        default: {$ref: "#/components/responses/Problem"}
  /assets/{name}:
    get:
      operationId: getAsset
      summary: Read a file of the dashboard
      security: []
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: The file
          content: {"*/*": {}}
        "404": {description: No such file}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "HOLDFAST_TOKEN, when the worker has one"}
  parameters:
    id: {name: id, in: path, required: true, description: "Any text, percent-encoded", schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    pipelineAction: {name: action, in: path, required: true, schema: {type: string, enum: [pause, resume]}}
    batchAction: {name: action, in: path, required: true, schema: {type: string, enum: [pause, resume, cancel]}}
    budget: {name: budget, in: query, description: "With resume: the new budget in USD, including what is already spent", schema: {type: number, minimum: 0, exclusiveMinimum: true}}
    circuitAction: {name: action, in: path, required: true, schema: {type: string, enum: [open, close, auto]}}
    wait: {name: wait, in: query, description: "How long to wait for the job to reach a terminal state, such as 30s; 10m at most", schema: {type: string}}
    for: {name: for, in: query, description: "How long the setting lasts; if omitted, it lasts until auto is set", schema: {type: string}}
    pipeline: {name: pipeline, in: query, schema: {type: string}}
    error: {name: error, in: query, schema: {$ref: "#/components/schemas/ErrorType"}}
    component: {name: component, in: query, description: "The component that failed last", schema: {type: string}}
    since: {name: since, in: query, description: "Only jobs that died within this duration", schema: {type: string}}
    older_than: {name: older_than, in: query, description: "Only jobs that died longer ago than this duration", schema: {type: string}}
    limit: {name: limit, in: query, description: "50 by default, 1000 at most", schema: {type: integer}}
    cursor: {name: cursor, in: query, description: "The next_cursor of the previous page", schema: {type: integer}}
    jobCursor: {name: cursor, in: query, description: "The next_cursor of the previous page", schema: {type: string}}
    include: {name: include, in: query, description: "Adds the job's input", schema: {type: string, enum: [input]}}
    user: {name: user, in: query, schema: {type: string}}
    state: {name: state, in: query, schema: {type: string, enum: [pending, waiting, done, dead, cancelled]}}
    level: {name: level, in: query, schema: {$ref: "#/components/schemas/Level"}}
    provider: {name: provider, in: query, description: "The component that answered", schema: {type: string}}
    batch: {name: batch, in: query, description: "The name of a batch", schema: {type: string}}
    by: {name: by, in: query, required: true, schema: {type: string, enum: [user, pipeline, provider, key, day]}}
    sinceTime: {name: since, in: query, description: "The inclusive start: a duration back from now, a date (00:00 UTC) or an RFC 3339 time", schema: {type: string}}
    untilTime: {name: until, in: query, description: "The exclusive end, in the same forms as since", schema: {type: string}}
    Idempotency-Key: {name: Idempotency-Key, in: header, description: "The id of the job", schema: {type: string}}
    traceparent: {name: traceparent, in: header, description: "W3C trace context", schema: {type: string}}
  responses:
    Problem:
      description: The request failed
      headers:
        Retry-After: {description: "Seconds to wait, sent with overloaded and history_unavailable", schema: {type: integer}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
    OpenAIProblem:
      description: The request or its job failed
      headers:
        x-should-retry: {required: true, schema: {type: string, enum: ["false", "true"]}}
        Retry-After: {description: "Seconds to wait, sent with overloaded and history_unavailable", schema: {type: integer}}
      content: {application/json: {schema: {$ref: "#/components/schemas/OpenAIProblem"}}}
    AnthropicProblem:
      description: The request or its job failed
      headers:
        x-should-retry: {required: true, schema: {type: string, enum: ["false", "true"]}}
      content: {application/json: {schema: {$ref: "#/components/schemas/AnthropicProblem"}}}
  schemas:
    Duration:
      description: Text such as "90s" or "7d", or a number of seconds
      oneOf: [{type: string}, {type: number}]
    Level: {type: string, enum: [full, degraded, minimal, emergency]}
    Priority: {type: string, enum: [high, normal, low]}
    ErrorType: {type: string, enum: [all_providers_failed, rejected, output_validation, outage, deadline_exceeded, stream_interrupted, crashed, undecodable]}
    JobRequest:
      type: object
      additionalProperties: false
      required: [pipeline, input]
      properties:
        pipeline: {type: string}
        input: {description: Any JSON, nullable: true}
        id: {type: string}
        user: {type: string}
        priority: {$ref: "#/components/schemas/Priority"}
        delay: {$ref: "#/components/schemas/Duration"}
        deadline: {$ref: "#/components/schemas/Duration"}
        traceparent: {type: string}
        stream: {type: boolean, description: "Makes the answer's text available as delta events"}
    Job:
      type: object
      additionalProperties: false
      required: [id, pipeline, state, partial, is_fallback, attempts, steps, created_at]
      properties:
        id: {type: string}
        pipeline: {type: string}
        state: {type: string, enum: [pending, waiting, done, dead, cancelled]}
        input: {description: "Any JSON, only with include=input", nullable: true}
        output: {description: Any JSON, nullable: true}
        output_omitted: {type: boolean}
        waiting: {$ref: "#/components/schemas/Wait"}
        degradation_level: {$ref: "#/components/schemas/Level"}
        partial: {type: boolean}
        quality: {type: string, enum: [ai-generated, template-based, queued-for-manual, manual]}
        provider_used: {type: string}
        is_fallback: {type: boolean}
        notice: {type: string}
        error: {$ref: "#/components/schemas/JobError"}
        dead_letter_id: {type: string}
        will_retry: {type: boolean}
        attempts: {type: integer}
        usage: {$ref: "#/components/schemas/Usage"}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
        cost_incomplete: {type: boolean}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        history: {type: array, items: {$ref: "#/components/schemas/Event"}}
        history_dropped: {type: integer}
        user: {type: string}
        priority: {$ref: "#/components/schemas/Priority"}
        replays: {type: integer}
        created_at: {type: string, format: date-time}
        deadline: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
    ListedJob:
      description: A job without its events and the outputs of its steps
      type: object
      additionalProperties: false
      required: [id, pipeline, state, partial, is_fallback, attempts, steps, created_at]
      properties:
        id: {type: string}
        pipeline: {type: string}
        state: {type: string, enum: [pending, waiting, done, dead, cancelled]}
        output: {description: Any JSON, nullable: true}
        output_omitted: {type: boolean}
        waiting: {$ref: "#/components/schemas/Wait"}
        degradation_level: {$ref: "#/components/schemas/Level"}
        partial: {type: boolean}
        quality: {type: string, enum: [ai-generated, template-based, queued-for-manual, manual]}
        provider_used: {type: string}
        is_fallback: {type: boolean}
        notice: {type: string}
        error: {$ref: "#/components/schemas/JobError"}
        dead_letter_id: {type: string}
        will_retry: {type: boolean}
        attempts: {type: integer}
        usage: {$ref: "#/components/schemas/Usage"}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
        cost_incomplete: {type: boolean}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        user: {type: string}
        priority: {$ref: "#/components/schemas/Priority"}
        replays: {type: integer}
        created_at: {type: string, format: date-time}
        deadline: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        input: {description: "Any JSON, up to 1 KiB", nullable: true}
        input_preview: {type: string, description: The beginning of the JSON of a larger input}
        output_preview: {type: string, description: The beginning of the JSON of an output of more than 1 KiB}
        batch: {type: string}
    JobPage:
      type: object
      additionalProperties: false
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/ListedJob"}}
        next_cursor: {type: string, description: Omitted on the last page}
    UsageTotal:
      type: object
      additionalProperties: false
      required: [group, jobs, input_tokens, output_tokens, cost_usd, retry_cost_usd]
      properties:
        group: {type: string, description: Empty for the jobs that have no value in the dimension}
        jobs: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
    UsageTotals:
      type: object
      additionalProperties: false
      required: [usage]
      properties:
        usage: {type: array, items: {$ref: "#/components/schemas/UsageTotal"}}
    HistoryStatus:
      type: object
      additionalProperties: false
      required: [state, backlog]
      properties:
        state: {type: string, enum: ["off", ok, behind, unavailable]}
        backlog: {type: integer, description: Results that have not been archived}
        reason: {type: string}
    Wait:
      type: object
      additionalProperties: false
      required: [reason]
      properties:
        until: {type: string, format: date-time}
        reason: {type: string}
        for: {type: array, items: {type: string}}
    JobError:
      type: object
      additionalProperties: false
      required: [type, message]
      properties:
        type: {$ref: "#/components/schemas/ErrorType"}
        message: {type: string}
        step: {type: string}
        component: {type: string}
        transient: {type: boolean}
    Usage:
      type: object
      additionalProperties: false
      required: [input_tokens, output_tokens]
      properties:
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        cached_tokens: {type: integer}
        cache_write_tokens: {type: integer}
        cache_write_1h_tokens: {type: integer, description: The part of cache_write_tokens with a one-hour lifetime}
        service_tier: {type: string, description: "The tier that served one call, unless it is the standard one"}
    Step:
      type: object
      additionalProperties: false
      required: [name, state]
      properties:
        name: {type: string}
        state: {type: string, enum: [pending, done, skipped, failed]}
        agent: {type: string}
        provider_used: {type: string}
        output: {description: Any JSON, nullable: true}
        error: {type: string}
    Event:
      type: object
      additionalProperties: false
      required: [at, kind]
      properties:
        at: {type: string, format: date-time}
        kind: {type: string}
        step: {type: string}
        agent: {type: string}
        component: {type: string}
        verdict: {type: string, enum: [retry, throttled, fallback, repair, reject]}
        status: {type: integer}
        reason: {type: string}
        duration_ms: {type: integer}
        usage: {$ref: "#/components/schemas/Usage"}
        cost_usd: {type: number}
    Letter:
      type: object
      additionalProperties: false
      required: [id, pipeline, state, partial, is_fallback, attempts, steps, created_at]
      properties:
        id: {type: string}
        pipeline: {type: string}
        state: {type: string, enum: [pending, waiting, done, dead, cancelled]}
        output: {description: Any JSON, nullable: true}
        output_omitted: {type: boolean}
        waiting: {$ref: "#/components/schemas/Wait"}
        degradation_level: {$ref: "#/components/schemas/Level"}
        partial: {type: boolean}
        quality: {type: string, enum: [ai-generated, template-based, queued-for-manual, manual]}
        provider_used: {type: string}
        is_fallback: {type: boolean}
        notice: {type: string}
        error: {$ref: "#/components/schemas/JobError"}
        dead_letter_id: {type: string}
        will_retry: {type: boolean}
        attempts: {type: integer}
        usage: {$ref: "#/components/schemas/Usage"}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
        cost_incomplete: {type: boolean}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        history: {type: array, items: {$ref: "#/components/schemas/Event"}}
        history_dropped: {type: integer}
        user: {type: string}
        priority: {$ref: "#/components/schemas/Priority"}
        replays: {type: integer}
        created_at: {type: string, format: date-time}
        deadline: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        input: {description: Any JSON, nullable: true}
        raw_base64: {type: string}
        breakers: {type: object, additionalProperties: {type: string}}
    LetterPage:
      type: object
      additionalProperties: false
      required: [letters]
      properties:
        letters: {type: array, items: {$ref: "#/components/schemas/Letter"}}
        next_cursor: {type: integer}
    LetterStats:
      type: object
      additionalProperties: false
      required: [total, by_error_type, by_pipeline, by_component]
      properties:
        total: {type: integer}
        by_error_type: {type: object, additionalProperties: {type: integer}}
        by_pipeline: {type: object, additionalProperties: {type: integer}}
        by_component: {type: object, additionalProperties: {type: integer}}
    ReplayRequest:
      type: object
      additionalProperties: false
      properties:
        ids: {type: array, items: {type: string}}
        all: {type: boolean}
        pipeline: {type: string}
        error: {$ref: "#/components/schemas/ErrorType"}
        component: {type: string}
        since: {$ref: "#/components/schemas/Duration"}
        older_than: {$ref: "#/components/schemas/Duration"}
        limit: {type: integer}
        dry_run: {type: boolean}
        from_start: {type: boolean}
        rate: {type: number}
        force: {type: boolean}
    Report:
      type: object
      additionalProperties: false
      required: [matched]
      properties:
        matched: {type: integer}
        replayed: {type: integer}
        purged: {type: integer}
        skipped: {type: integer}
        stopped: {type: boolean}
        dry_run: {type: boolean}
    Retried:
      type: object
      additionalProperties: false
      required: [status, job]
      properties:
        status: {type: string, enum: [queued, success, failed_again]}
        job: {$ref: "#/components/schemas/Job"}
    Resolution:
      type: object
      additionalProperties: false
      required: [output]
      properties:
        output: {description: Any JSON, nullable: true}
    Batch:
      type: object
      additionalProperties: false
      required: [name, pipeline, state, rows, done, failed, cancelled, pending, spent_usd, created_at]
      properties:
        name: {type: string}
        pipeline: {type: string}
        state: {type: string, enum: [storing, running, paused, done, cancelled]}
        reason: {type: string, description: Why the batch is paused or waiting}
        paused_by: {type: string, enum: [budget, failures], description: Set if the batch paused itself}
        rows: {type: integer}
        done: {type: integer}
        failed: {type: integer}
        cancelled: {type: integer}
        pending: {type: integer}
        spent_usd: {type: number}
        budget_usd: {type: number}
        created_at: {type: string, format: date-time}
        layout: {description: "What the submitter stored about its file, as any JSON", nullable: true}
    Batches:
      type: object
      additionalProperties: false
      required: [batches]
      properties:
        batches: {type: array, items: {$ref: "#/components/schemas/Batch"}}
    BatchResult:
      type: object
      additionalProperties: false
      required: [id, pipeline, state, partial, is_fallback, attempts, steps, created_at, input]
      properties:
        id: {type: string}
        pipeline: {type: string}
        state: {type: string, enum: [pending, waiting, done, dead, cancelled]}
        output: {description: Any JSON, nullable: true}
        output_omitted: {type: boolean}
        waiting: {$ref: "#/components/schemas/Wait"}
        degradation_level: {$ref: "#/components/schemas/Level"}
        partial: {type: boolean}
        quality: {type: string, enum: [ai-generated, template-based, queued-for-manual, manual]}
        provider_used: {type: string}
        is_fallback: {type: boolean}
        notice: {type: string}
        error: {$ref: "#/components/schemas/JobError"}
        dead_letter_id: {type: string}
        will_retry: {type: boolean}
        attempts: {type: integer}
        usage: {$ref: "#/components/schemas/Usage"}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
        cost_incomplete: {type: boolean}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        history: {type: array, items: {$ref: "#/components/schemas/Event"}}
        history_dropped: {type: integer}
        user: {type: string}
        priority: {$ref: "#/components/schemas/Priority"}
        replays: {type: integer}
        created_at: {type: string, format: date-time}
        deadline: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        input: {description: Any JSON, nullable: true}
        row_id: {type: string, description: "The row's own id, if it has one"}
    Deleted:
      type: object
      additionalProperties: false
      required: [deleted]
      properties:
        deleted: {type: string}
    Pipeline:
      type: object
      additionalProperties: false
      required: [name, paused, pending, waiting]
      properties:
        name: {type: string}
        paused: {type: boolean}
        internal: {type: boolean}
        pending: {type: integer}
        waiting: {type: integer}
        oldest: {type: string, format: date-time}
    Pipelines:
      type: object
      additionalProperties: false
      required: [pipelines]
      properties:
        pipelines: {type: array, items: {$ref: "#/components/schemas/Pipeline"}}
    Circuit:
      type: object
      additionalProperties: false
      required: [name, state, failure_count]
      properties:
        name: {type: string}
        state: {type: string, enum: [closed, open, half_open]}
        failure_count: {type: integer}
        since: {type: string, format: date-time}
        next_probe: {type: string, format: date-time}
        cause: {type: string}
        paused_until: {type: string, format: date-time}
        forced: {type: boolean}
        forced_until: {type: string, format: date-time}
    Circuits:
      type: object
      additionalProperties: false
      required: [circuits]
      properties:
        circuits: {type: array, items: {$ref: "#/components/schemas/Circuit"}}
    Health:
      type: object
      additionalProperties: false
      required: [degradation_level, down, pipelines, reasons, workers, history]
      properties:
        degradation_level: {$ref: "#/components/schemas/Level"}
        down: {type: array, items: {type: string}}
        pipelines: {type: object, additionalProperties: {$ref: "#/components/schemas/Level"}}
        reasons: {type: array, items: {$ref: "#/components/schemas/HealthReason"}}
        workers: {type: integer}
        history: {$ref: "#/components/schemas/HistoryStatus"}
    HealthReason:
      description: One cause of a pipeline's level being below full
      type: object
      additionalProperties: false
      required: [pipeline, type, message]
      properties:
        pipeline: {type: string}
        type: {type: string, enum: [breaker_open, rate_limited, jobs_dying, no_worker]}
        component: {type: string}
        message: {type: string}
    Totals:
      type: object
      additionalProperties: false
      required: [done, dead, calls, retries, fallbacks, cost_usd, retry_cost_usd]
      properties:
        done: {type: integer}
        dead: {type: integer}
        calls: {type: integer}
        retries: {type: integer}
        fallbacks: {type: integer}
        cost_usd: {type: number}
        retry_cost_usd: {type: number}
    Worker:
      type: object
      additionalProperties: false
      required: [id, host, started, concurrency, held, totals]
      properties:
        id: {type: string}
        host: {type: string}
        started: {type: string, format: date-time}
        concurrency: {type: integer}
        held: {type: integer}
        totals: {$ref: "#/components/schemas/Totals"}
    Status:
      type: object
      additionalProperties: false
      required: [at, health, circuits, pipelines, dlq, workers, history, totals]
      properties:
        at: {type: string, format: date-time}
        health: {$ref: "#/components/schemas/Health"}
        circuits: {type: array, items: {$ref: "#/components/schemas/Circuit"}}
        pipelines: {type: array, items: {$ref: "#/components/schemas/Pipeline"}}
        dlq: {$ref: "#/components/schemas/LetterStats"}
        workers: {type: array, items: {$ref: "#/components/schemas/Worker"}}
        history: {$ref: "#/components/schemas/HistoryStatus"}
        totals: {$ref: "#/components/schemas/Totals"}
    Probe:
      type: object
      additionalProperties: false
      required: [status]
      properties:
        status: {type: string, enum: [ok, ready]}
    Problem:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/ProblemDetail"}
    ProblemDetail:
      type: object
      additionalProperties: false
      required: [type, message]
      properties:
        type: {type: string}
        message: {type: string}
    ModelRequest:
      description: A request as the API's vendor defines it
      type: object
      additionalProperties: true
      required: [model]
      properties:
        model: {type: string}
    AnthropicProblem:
      type: object
      additionalProperties: false
      required: [type, error]
      properties:
        type: {type: string, enum: [error]}
        error:
          type: object
          additionalProperties: false
          required: [type, message, details]
          properties:
            type: {type: string}
            message: {type: string}
            details: {type: object, properties: {error_code: {type: string}}}
    ChatRequest:
      type: object
      additionalProperties: true
      required: [model, messages]
      properties:
        model: {type: string}
        messages: {type: array, items: {type: object}}
        "n": {type: integer}
        stream: {type: boolean}
        stream_options: {type: object}
        user: {type: string, description: "Sent to the provider. Its first 256 bytes are also the job's user"}
    ChatCompletion:
      type: object
      additionalProperties: true
      required: [id, object, created, model, choices, usage]
      properties:
        id: {type: string}
        object: {type: string, enum: [chat.completion]}
        created: {type: integer}
        model: {type: string}
        choices: {type: array, items: {$ref: "#/components/schemas/ChatChoice"}}
        usage: {$ref: "#/components/schemas/ChatUsage"}
    ChatChoice:
      type: object
      additionalProperties: true
      required: [index, message, finish_reason]
      properties:
        index: {type: integer}
        message: {$ref: "#/components/schemas/ChatMessage"}
        logprobs: {description: Any JSON, nullable: true}
        finish_reason: {type: string, enum: [stop, length, tool_calls]}
    ChatMessage:
      type: object
      additionalProperties: true
      required: [role, content]
      properties:
        role: {type: string, enum: [assistant]}
        content: {type: string, nullable: true}
        refusal: {type: string, nullable: true}
        tool_calls: {type: array, items: {type: object}}
    ChatUsage:
      type: object
      additionalProperties: false
      required: [prompt_tokens, completion_tokens, total_tokens]
      properties:
        prompt_tokens: {type: integer}
        completion_tokens: {type: integer}
        total_tokens: {type: integer}
        prompt_tokens_details: {type: object, additionalProperties: {type: integer}}
    Models:
      type: object
      additionalProperties: false
      required: [object, data]
      properties:
        object: {type: string, enum: [list]}
        data: {type: array, items: {$ref: "#/components/schemas/Model"}}
    Model:
      type: object
      additionalProperties: false
      required: [id, object, created, owned_by]
      properties:
        id: {type: string}
        object: {type: string, enum: [model]}
        created: {type: integer}
        owned_by: {type: string}
    OpenAIProblem:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/OpenAIProblemDetail"}
    OpenAIProblemDetail:
      type: object
      additionalProperties: false
      required: [message, type, param, code]
      properties:
        message: {type: string}
        type: {type: string, enum: [invalid_request_error, server_error]}
        param: {type: string, nullable: true}
        code: {type: string}
