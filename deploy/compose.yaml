# Three NATS servers and three workers, one of which publishes the HTTP API. See docs/deploy.md.
name: holdfast

x-nats-environment: &nats-environment
  NATS_TOKEN: '"${HOLDFAST_TOKEN:?set it to a secret of letters and digits}"'
  NATS_ROUTES: >-
    ["nats://route:${HOLDFAST_TOKEN}@nats-0:6222",
    "nats://route:${HOLDFAST_TOKEN}@nats-1:6222",
    "nats://route:${HOLDFAST_TOKEN}@nats-2:6222"]

x-nats: &nats
  image: nats:2.15-alpine
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 1m

x-worker: &worker
  build: ..
  command:
    - --config=/etc/holdfast/holdfast.yaml
    - --nats=nats://nats-0:4222,nats://nats-1:4222,nats://nats-2:4222
    - --replicas=3
    - --http=0.0.0.0:8742
  # Put the providers' API keys in .env too, and HOLDFAST_HISTORY to archive finished jobs in PostgreSQL.
  env_file: [{path: .env, required: false}]
  environment:
    HOLDFAST_TOKEN: ${HOLDFAST_TOKEN}
    # This is used by the commands that "docker compose exec" runs.
    NATS_URL: nats://nats-0:4222,nats://nats-1:4222,nats://nats-2:4222
  volumes: ["./holdfast.yaml:/etc/holdfast/holdfast.yaml:ro"]
  restart: unless-stopped
  # This must exceed the longest component timeout, which is how long a drain can take.
  stop_grace_period: 630s
  depends_on:
    nats-0: {condition: service_healthy}
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}

services:
  nats-0:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-0}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-0:/data"]
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-2:/data"]
  api:
    <<: *worker
    ports: ["127.0.0.1:8742:8742"]
  worker:
    <<: *worker
    deploy: {replicas: 2}

volumes:
  nats-0:
  nats-1:
  nats-2:
