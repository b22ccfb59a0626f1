# One Kafka node, two workers and a trainer. Every port is published on loopback alone.
#   export TIDEFEED_SERVER_ADMIN_KEYS=$(openssl rand -hex 32); docker compose up
x-replica: &replica
  build:
    context: .
    dockerfile: infra/Dockerfile
  depends_on:
    kafka:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 1m

x-worker: &worker
  <<: *replica
  command: [serve, --data, /data, --host, 0.0.0.0, --port, "8080", --kafka, "kafka:19092"]
  environment:
    TIDEFEED_TRAINING_AUTOMATIC: "false" # the trainer does it
    TIDEFEED_SERVER_LOG_FORMAT: json
    TIDEFEED_SERVER_ADMIN_KEYS: "${TIDEFEED_SERVER_ADMIN_KEYS:?make one with openssl rand -hex 32}"
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/readyz")
    interval: 5s
    timeout: 5s
    retries: 3
    start_period: 5m

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: WORKERS
      KAFKA_LISTENERS: HOST://:9092,WORKERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,WORKERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,WORKERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 6
      start_period: 1m
    restart: unless-stopped

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["worker-2:/data"]

  trainer:
    <<: *replica
    command: [train, --data, /data, --kafka, "kafka:19092", --follow]
    volumes: ["trainer:/data"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import os, time; assert time.time() - os.path.getmtime("/data/heartbeat") < 30
      interval: 10s
      timeout: 5s
      retries: 3
      start_period: 5m

volumes:
  trainer:
  kafka:
  worker-1:
  worker-2:
