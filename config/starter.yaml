# yaml-language-server: $schema=holdfast.schema.json
#
# Holdfast's configuration. Unedited, it needs no keys and no other server:
#
#   worker run --config holdfast.yaml
#   submit job chat "Hello" --wait
#
# After an edit, `worker check` reports each mistake with its line.

# A component is one service that a step can call. It has its own timeout, retries and breaker.
components:
  # A template renders its output from the job and calls nothing, so it is a good last fallback.
  canned:
    kind: template
    text: "You said: {{.input}}"

  # To use models, uncomment those you have and change chat's chain to, for example, [gpt, claude, local, canned].
  # A price is optional: enter your provider's, in USD per million tokens. Kind openai works with any compatible server.
  # gpt: {kind: openai, model: gpt-4o, api_key: "${OPENAI_API_KEY}", price: {input: 2.50, output: 10.00}}
  # claude: {kind: anthropic, model: "${ANTHROPIC_MODEL}", api_key: "${ANTHROPIC_API_KEY}"}
  # local: {kind: openai, model: llama3.2, url: "http://localhost:11434/v1"}    # Ollama

  # To call a service of yours, uncomment this and change chat's chain to [api, canned].
  # api:
  #   kind: http
  #   url: "${API_URL:-http://localhost:8000/chat}"    # the job's input is POSTed as JSON
  #   headers: {Authorization: "Bearer ${API_KEY}"}    # an unset variable is an error at startup
  #   timeout: 30s                                     # for one call
  #   retry: {attempts: 3, min_wait: 1s, max_wait: 15s}
  #   breaker: {failures: 5, window: 60s, cooldown: 30s}

# Jobs are submitted to a pipeline, which tries its chain of components in order.
# A job that none of them can answer becomes a dead letter: see `worker dlq list`.
pipelines:
  chat:
    use: [canned]
    max_wait: 24h    # how long a job waits for an outage to end

keep_results: 7d     # how long a finished job stays readable
