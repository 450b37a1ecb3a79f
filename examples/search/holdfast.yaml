# Web search that falls back to a directory of notes when the web services fail or find nothing.
#
#   TAVILY_API_KEY=... worker run --config examples/search/holdfast.yaml
#   submit job search "What causes tides?" --wait

components:
  tavily:
    kind: http
    url: "${TAVILY_URL:-https://api.tavily.com/search}"
    headers: {Authorization: "Bearer ${TAVILY_API_KEY}"}
    timeout: 15s
    verdicts: {400: fallback}    # the other components may accept a query that Tavily rejects

  # The Instant Answer API needs no key. It gives a summary of a well-known topic, and no list of pages.
  # Its terms ask you to credit DuckDuckGo where you show an answer.
  duckduckgo:
    kind: http
    method: GET
    url: "${DUCKDUCKGO_URL:-https://api.duckduckgo.com/}?format=json&no_html=1&no_redirect=1&skip_disambig=1"
    timeout: 10s
    verdicts: {400: fallback}

  notes: {kind: local_search, dir: notes}

pipelines:
  search:
    use:
      - {component: tavily, with: {query: "{{.input}}", max_results: 5}}
      - {component: duckduckgo, with: {q: "{{.input}}"}}
      - notes
    # Both services answer 200 when they find nothing. Such an output fails this schema, so the job falls back to the next component.
    schema:
      type: object
      anyOf:
        - {required: [results], properties: {results: {type: array, minItems: 1}}}
        - {required: [AbstractText], properties: {AbstractText: {type: string, minLength: 1}}}
