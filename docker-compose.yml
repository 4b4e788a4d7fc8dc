# PostgreSQL, Redis, the API, a CPU worker and two cluster nodes.
# The three secrets have no defaults: see docs/deploy.md.
name: optserve

x-settings: &settings
  OPTSERVE_DATABASE_URL: postgresql://optserve:${POSTGRES_PASSWORD:?put it in .env; see docs/deploy.md}@postgres/optserve
  OPTSERVE_BROKER_URL: redis://:${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}@redis:6379/0
  OPTSERVE_STORAGE_URL: /var/lib/optserve
  OPTSERVE_WEBHOOK_HOSTS: ${OPTSERVE_WEBHOOK_HOSTS:-}

x-optserve: &optserve
  build: .
  init: true
  restart: unless-stopped
  environment: *settings
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: optserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in .env; see docs/deploy.md}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [default, ranks]
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=optserve]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing is saved: the messages only wake workers, and losing them loses no job.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put it in .env; see docs/deploy.md}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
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
    command: [api, --host, 0.0.0.0]
    environment:
      <<: *settings
      OPTSERVE_API_KEY: ${OPTSERVE_API_KEY:?put it in .env; see docs/deploy.md}
    ports:
      - ${OPTSERVE_PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - blobs:/var/lib/optserve
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker:
    <<: *optserve
    command: [worker, --pool, cpu]
    volumes:
      - blobs:/var/lib/optserve
      - kernels:/var/cache/optserve

  cluster:
    <<: *optserve
    command: [worker, --pool, cluster]
    environment:
      <<: *settings
      OPTSERVE_CONCURRENCY: 1
    deploy:
      replicas: 2
    networks: [ranks]
    volumes:
      - blobs:/var/lib/optserve
      - kernels:/var/cache/optserve

networks:
  # MPI has no authentication, so nothing but the database shares the ranks' network.
  ranks:
    internal: true

volumes:
  database:
  blobs:
  kernels:
