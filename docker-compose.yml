# Two API replicas on one PostgreSQL, one file store and one Dask scheduler, with a worker.
# Set POSTGRES_PASSWORD and MUSTER_ADMIN_TOKEN (16 characters or more), then: docker compose up
name: muster

x-api: &api
  build: .
  command: ["serve", "--workers", "0"]
  restart: unless-stopped
  environment:
    MUSTER_DATABASE_URL: postgresql://muster@postgres/muster
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    MUSTER_ADMIN_TOKEN: ${MUSTER_ADMIN_TOKEN:?set MUSTER_ADMIN_TOKEN}
    MUSTER_FILES_URL: /files
    MUSTER_CLUSTER_DIR: /cluster
    MUSTER_SCHEDULER: scheduler:8471
  volumes: ["files:/files", "cluster:/cluster"]
  depends_on:
    postgres: { condition: service_healthy }
    scheduler: { condition: service_healthy }
  healthcheck:
    test: ["CMD", "python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8470/readyz')"]
    interval: 5s
    start_period: 30s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "muster"]
      interval: 5s

  scheduler:
    build: .
    command: ["scheduler", "--host", "0.0.0.0"]
    restart: unless-stopped
    environment:
      MUSTER_CLUSTER_DIR: /cluster
    volumes: ["cluster:/cluster"]
    healthcheck:
      test: ["CMD", "python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8471), 2)"]
      interval: 5s
      start_period: 30s

  api-1:
    <<: *api
    ports: ["127.0.0.1:8470:8470"]

  api-2:
    <<: *api
    ports: ["127.0.0.1:8480:8470"]

  worker:
    build: .
    command: ["worker", "--name", "compose-worker"]
    restart: unless-stopped
    stop_grace_period: 10m
    environment:
      MUSTER_URL: http://api-1:8470
      # Once the service is up, make a token with the worker role and set MUSTER_WORKER_TOKEN.
      MUSTER_TOKEN: ${MUSTER_WORKER_TOKEN:-${MUSTER_ADMIN_TOKEN}}
    depends_on:
      api-1: { condition: service_healthy }

volumes:
  postgres:
  files:
  cluster:
