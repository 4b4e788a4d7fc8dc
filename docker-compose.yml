# PostgreSQL, Redis, the migration, the API and a CPU worker. The profiles `gpu` and `cluster` add those pools.
# Settings go in .env, where three secrets with no defaults must be: see docs/deploy.md.
name: optserve

x-service: &service
  restart: unless-stopped
  stop_grace_period: 30s
  logging: { driver: local } # Docker's default driver never rotates.

x-optserve: &optserve
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: [{ path: .env, required: false }]
  environment: &settings
    OPTSERVE_DATABASE_URL: postgresql://optserve:${POSTGRES_PASSWORD:?put it in .env; see docs/deploy.md}@postgres:5432/optserve
    OPTSERVE_BROKER_URL: redis://:${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}@redis:6379/0
    OPTSERVE_STORAGE_URL: ${OPTSERVE_STORAGE_URL:-/var/lib/optserve}
    OPTSERVE_API_KEY: "" # .env has it, and only the API is to.
  volumes:
    - blobs:/var/lib/optserve
    - kernels:/var/cache/optserve
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker-check: &worker-check
  interval: 60s
  timeout: 20s
  start_period: 60s

services:
  postgres:
    <<: *service
    image: postgres:17
    # Each of our processes opens up to 16, so the default of 100 is spent at seven.
    command: [postgres, -c, max_connections=500]
    shm_size: 256mb # Docker's 64 MB are too few for parallel queries.
    environment:
      POSTGRES_USER: optserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in .env; see docs/deploy.md}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [default, ranks]
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=optserve]
      interval: 5s
      start_period: 5m # Recovery after a crash takes a while.
      retries: 12

  redis:
    <<: *service
    image: redis:7
    # Nothing is saved: the messages only wake workers, and losing them loses no job.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}
    networks: [default, ranks]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      retries: 12

  migrate:
    <<: *optserve
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *optserve
    command: [api, --host, 0.0.0.0, --port, "8000", --workers, "${OPTSERVE_API_WORKERS:-1}"]
    environment:
      <<: *settings
      OPTSERVE_API_KEY: ${OPTSERVE_API_KEY:?put it in .env; see docs/deploy.md}
      OPTSERVE_URL: http://127.0.0.1:8000 # For `docker compose exec api optserve ...`.
    ports:
      - ${OPTSERVE_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
      interval: 10s
      timeout: 10s
      start_period: 30s

  worker:
    <<: *optserve
    command: [worker, --pool, cpu]
    healthcheck:
      <<: *worker-check
      test: [CMD, optserve, check-worker, --pool, cpu]

  gpu:
    <<: *optserve
    profiles: [gpu]
    build:
      context: .
      args: { EXTRAS: gpu }
    command: [worker, --pool, gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    healthcheck:
      <<: *worker-check
      test: [CMD, optserve, check-worker, --pool, gpu]

  cluster:
    <<: *optserve
    profiles: [cluster]
    command: [worker, --pool, cluster]
    environment:
      <<: *settings
      OPTSERVE_CONCURRENCY: 1
    deploy:
      replicas: 2
    networks: [ranks]
    healthcheck:
      <<: *worker-check
      test: [CMD, optserve, check-worker, --pool, cluster]

networks:
  # MPI has no authentication, so the API and the other workers are kept off the ranks' network.
  ranks:

volumes:
  database:
  blobs:
  kernels:
