# Lastgood for a team: `docker compose up`, with Compose 2.30 or newer. docs/team.md has the rest.
# .env.example lists the settings. tests/team runs these commands and settings as local processes.
name: lastgood

x-contained: &contained
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-health: &health
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 5m

# A service reads its secrets as it starts, so it restarts when .env gives a new one.
x-after-secrets: &after-secrets
  secrets: {condition: service_completed_successfully, restart: true}

# Raw, or Compose would cut the password pa$word9 to pa.
x-own-settings: &own-settings {path: .env.airflow, required: false, format: raw}

x-mounts:
  - &pipelines ${TEAM_HOME:-./team}/pipelines:/opt/lastgood/pipelines:ro
  - &data ${TEAM_HOME:-./team}/data:/opt/lastgood/data:ro
  # The model versions that serve while MLflow is down.
  - &copies copies:/opt/lastgood/.lastgood/copies
  # Pretrained weights, so that a new container does not download them again.
  - &weights weights:/opt/lastgood/.lastgood/weights
  - &out out:/opt/lastgood/out
  - &airflow-secrets secrets-airflow:/run/secrets/airflow:ro
  - &pipelines-secrets secrets-pipelines:/run/secrets/pipelines:ro

x-s3-settings: &s3-settings
  AWS_ENDPOINT_URL_S3: ${S3_ENDPOINT-http://s3:9000}
  AWS_DEFAULT_REGION: ${S3_REGION:-us-east-1}
  AWS_REQUEST_CHECKSUM_CALCULATION: ${S3_CHECKSUMS:-when_required}
  AWS_RESPONSE_CHECKSUM_VALIDATION: ${S3_CHECKSUMS:-when_required}

x-mlflow: &mlflow
  <<: *contained
  build: {context: ., dockerfile: mlflow/Dockerfile}
  init: true
  deploy:
    replicas: ${MLFLOW_REPLICAS:-1}

# These outrank .env.airflow, so docker/secrets/check.py refuses their names there.
x-lastgood-settings: &lastgood-settings
  <<: *s3-settings
  LASTGOOD_HOME: /opt/lastgood
  LASTGOOD_AIRFLOW_URL: &airflow-url ${AIRFLOW_BROWSER_URL:-http://127.0.0.1:${AIRFLOW_UI_PORT:-8080}}
  LASTGOOD_MLFLOW_URL: &mlflow-url ${MLFLOW_BROWSER_URL:-http://127.0.0.1:${MLFLOW_UI_PORT:-5001}}
  LASTGOOD_SMOKE_PREFIX: ${SMOKE_S3_URL:-s3://data/lastgood-smoke}
  MLFLOW_TRACKING_URI: &mlflow-server ${MLFLOW_SERVER_URL:-http://mlflow:5000}
  MLFLOW_TRACKING_USERNAME: ${MLFLOW_PIPELINES_USER-pipelines}
  AWS_ACCESS_KEY_ID: ${PIPELINES_S3_KEY-pipelines}

x-airflow-settings: &airflow-settings
  <<: *lastgood-settings
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD: cat /run/secrets/airflow/sql_alchemy_conn
  AIRFLOW__CORE__FERNET_KEY_CMD: cat /run/secrets/airflow/fernet_key
  AIRFLOW__API__SECRET_KEY_CMD: cat /run/secrets/airflow/secret_key
  AIRFLOW__API_AUTH__JWT_SECRET_CMD: cat /run/secrets/airflow/jwt_secret
  AIRFLOW__CELERY__BROKER_URL_CMD: cat /run/secrets/airflow/broker_url
  AIRFLOW__CORE__EXECUTOR: ${AIRFLOW_EXECUTOR:-LocalExecutor}
  AIRFLOW__CORE__PARALLELISM: ${TASKS_AT_ONCE:-4}
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: ${AIRFLOW_SERVER_URL:-http://airflow-api:8080}/execution/
  AIRFLOW__API__BASE_URL: *airflow-url
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:-2}
  AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER: ${LOGS_S3_URL:-s3://logs/airflow}

x-lastgood-image: &lastgood-image
  <<: *contained
  build: {context: ., dockerfile: docker/airflow/Dockerfile}

x-airflow: &airflow
  <<: *lastgood-image
  restart: unless-stopped
  env_file: [docker/airflow/defaults.env, *own-settings]
  environment: *airflow-settings
  volumes: [*pipelines, *data, *copies, *weights, *out, *airflow-secrets, *pipelines-secrets]
  depends_on:
    <<: *after-secrets
    airflow-api: {condition: service_healthy}

x-runs-tasks: &runs-tasks
  <<: *airflow
  stop_grace_period: ${STOP_GRACE:-6h}
  # Compose stops a service before those that it depends on and, with `restart`, before it replaces one of them.
  # So running tasks keep their servers until they end, and forecasts are served meanwhile.
  depends_on: &task-servers
    <<: *after-secrets
    airflow-api: &task-server {condition: service_healthy, restart: true}
    mlflow: *task-server
    postgres: *task-server
    s3: *task-server
    mlflow-accounts: {condition: service_completed_successfully}
    lastgood-serve: {condition: service_started}
  environment:
    <<: *airflow-settings
    # SIGTERM then reaches the scheduler or the worker alone, which waits for its tasks. Otherwise they get it too.
    DUMB_INIT_SETSID: "0"
    # The libraries are imported once, before tasks are forked, which saves each task seconds.
    LASTGOOD_PRELOAD: "true"
    AIRFLOW__CORE__LAZY_LOAD_PLUGINS: "false"

x-setup: &setup
  <<: *contained
  build: {context: ., dockerfile: docker/secrets/Dockerfile}
  network_mode: none

services:
  # These two get their file as it is written, and refuse a line that would not do what it says.
  check-env:
    <<: *setup
    entrypoint: [python3, /opt/secrets/check.py, .env]
    env_file: [{path: .env, required: false, format: raw}]

  check-env-airflow:
    <<: *setup
    entrypoint: [python3, /opt/secrets/check.py, .env.airflow]
    env_file: [*own-settings]

  # Generates the secrets, and gives each service its own in a volume.
  secrets:
    <<: *setup
    entrypoint: [python3, /opt/secrets/provide.py]
    depends_on:
      check-env: {condition: service_completed_successfully}
      check-env-airflow: {condition: service_completed_successfully}
    environment:
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:-}
      AIRFLOW_VIEWER_PASSWORD: ${AIRFLOW_VIEWER_PASSWORD:-}
      MLFLOW_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:-}
      MLFLOW_VIEWER_PASSWORD: ${MLFLOW_VIEWER_PASSWORD:-}
      MLFLOW_PIPELINES_PASSWORD: ${MLFLOW_PIPELINES_PASSWORD:-}
      SERVE_SECRET: ${SERVE_SECRET:-}
      POSTGRES_ADMIN_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:-}
      AIRFLOW_DB_PASSWORD: ${AIRFLOW_DB_PASSWORD:-}
      MLFLOW_DB_PASSWORD: ${MLFLOW_DB_PASSWORD:-}
      STORE_DB_PASSWORD: ${STORE_DB_PASSWORD:-}
      MLFLOW_S3_SECRET: ${MLFLOW_S3_SECRET:-}
      PIPELINES_S3_SECRET: ${PIPELINES_S3_SECRET:-}
      REDIS_PASSWORD: ${REDIS_PASSWORD:-}
      MLFLOW_SESSION_SECRET: ${MLFLOW_SESSION_SECRET:-}
      AIRFLOW_FERNET_KEY: ${AIRFLOW_FERNET_KEY:-}
      AIRFLOW_JWT_SECRET: ${AIRFLOW_JWT_SECRET:-}
      AIRFLOW_SESSION_SECRET: ${AIRFLOW_SESSION_SECRET:-}
      AIRFLOW_DB_URL: ${AIRFLOW_DB_URL:-}
      MLFLOW_DB_URL: ${MLFLOW_DB_URL:-}
      STORE_DB_URL: ${STORE_DB_URL:-}
      BROKER_URL: ${BROKER_URL:-}
    volumes:
      - secrets:/var/lib/secrets/all
      - secrets-airflow:/var/lib/secrets/airflow
      - secrets-airflow-migrate:/var/lib/secrets/airflow-migrate
      - secrets-cli:/var/lib/secrets/cli
      - secrets-mlflow:/var/lib/secrets/mlflow
      - secrets-mlflow-accounts:/var/lib/secrets/mlflow-accounts
      - secrets-mlflow-db:/var/lib/secrets/mlflow-db
      - secrets-pipelines:/var/lib/secrets/pipelines
      - secrets-postgres:/var/lib/secrets/postgres
      - secrets-redis:/var/lib/secrets/redis
      - secrets-s3:/var/lib/secrets/s3
      - secrets-serve:/var/lib/secrets/serve

  postgres:
    <<: *contained
    build: {context: ., dockerfile: docker/postgres/Dockerfile}
    restart: unless-stopped
    deploy:
      replicas: ${POSTGRES_REPLICAS:-1}
    command: [postgres, -h, 0.0.0.0, -c, max_connections=200]
    shm_size: 256m
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres/admin
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets-postgres:/run/secrets/postgres:ro
    depends_on: *after-secrets
    healthcheck:
      <<: *health
      test: PGPASSWORD=$$(cat /run/secrets/postgres/lastgood) psql --host 127.0.0.1 --username lastgood -c 'SELECT 1'

  s3:
    <<: *contained
    build: {context: ., dockerfile: docker/s3/Dockerfile}
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    deploy:
      replicas: ${S3_REPLICAS:-1}
    # Engines give from 1,024, too few, to a billion, which Ceph closes one by one whenever it forks.
    ulimits:
      nofile: {soft: 16384, hard: 16384}
    command: [bash, /opt/s3/start.sh]
    environment:
      S3_SIZE: ${S3_SIZE:-100G}
      LOG_DAYS: ${LASTGOOD_LOG_DAYS:-90}
    volumes:
      - s3:/var/lib/s3
      - secrets-s3:/run/secrets/s3:ro
    depends_on: *after-secrets
    healthcheck:
      <<: *health
      test: bash /opt/s3/request.sh pipelines GET 'data?max-keys=1'

  mlflow-migrate:
    <<: *mlflow
    command: [bash, /opt/mlflow/start.sh, migrate]
    volumes:
      - secrets-mlflow-db:/run/secrets/mlflow-db:ro
    depends_on:
      <<: *after-secrets
      postgres: {condition: service_healthy}

  mlflow:
    <<: *mlflow
    restart: unless-stopped
    command: [bash, /opt/mlflow/start.sh, serve]
    # macOS has port 5000 for AirPlay.
    ports: ["127.0.0.1:${MLFLOW_UI_PORT:-5001}:5000"]
    environment:
      <<: *s3-settings
      MLFLOW_BROWSER_URL: *mlflow-url
      MLFLOW_SERVER_URL: *mlflow-server
      MLFLOW_UI_PORT: ${MLFLOW_UI_PORT:-5001}
      MLFLOW_WORKERS: ${MLFLOW_PROCESSES:-1}
      MLFLOW_ARTIFACTS_DESTINATION: ${ARTIFACTS_S3_URL:-s3://artifacts}
      AWS_ACCESS_KEY_ID: ${MLFLOW_S3_KEY-mlflow}
    volumes:
      - secrets-mlflow:/run/secrets/mlflow:ro
      - secrets-mlflow-db:/run/secrets/mlflow-db:ro
    depends_on:
      <<: *after-secrets
      mlflow-migrate: {condition: service_completed_successfully}
      s3: {condition: service_healthy}
    healthcheck:
      <<: *health
      # /health answers even when the database, the logins or the allowed hosts are wrong.
      test: >-
        echo "user = admin:$$(cat /run/secrets/mlflow/admin_password)" | curl --fail --silent --config -
        'http://mlflow:5000/api/2.0/mlflow/experiments/search?max_results=1'

  mlflow-accounts:
    <<: *lastgood-image
    deploy:
      replicas: ${MLFLOW_REPLICAS:-1}
    entrypoint: [bash, /opt/airflow/with-secrets.sh, python, -m, lastgood.team.accounts]
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
    volumes:
      - secrets-mlflow-accounts:/run/secrets/mlflow-accounts:ro
    depends_on:
      <<: *after-secrets
      mlflow: {condition: service_healthy}

  airflow-migrate:
    <<: *airflow
    restart: "no"
    command: [bash, /opt/airflow/migrate.sh]
    volumes: [*pipelines, *airflow-secrets, "secrets-airflow-migrate:/run/secrets/airflow-migrate:ro"]
    depends_on:
      <<: *after-secrets
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command: [airflow, api-server, --host, 0.0.0.0, --port, "8080", --proxy-headers]
    ports: ["127.0.0.1:${AIRFLOW_UI_PORT:-8080}:8080"]
    environment:
      <<: *airflow-settings
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16}
    depends_on:
      <<: *after-secrets
      airflow-migrate: {condition: service_completed_successfully}
    # The API reports its database and the others' heartbeats. `airflow jobs check` would cost seconds of CPU a call.
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"metadatabase":{"status":"healthy"'

  airflow-scheduler:
    <<: *runs-tasks
    command: [airflow, scheduler]
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"scheduler":{"status":"healthy"'

  airflow-dag-processor:
    <<: *airflow
    # The logs of parsing stay in this container, and Airflow deletes none.
    command:
      - bash
      - -c
      - python -m lastgood.stack.old_logs /opt/airflow/logs ${LASTGOOD_LOG_DAYS:-90} & exec airflow dag-processor
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"dag_processor":{"status":"healthy"'

  airflow-triggerer:
    <<: *airflow
    command: [airflow, triggerer]
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"triggerer":{"status":"healthy"'

  redis:
    <<: *contained
    profiles: [celery]
    image: redis:7.2.16-bookworm
    user: redis
    restart: unless-stopped
    deploy:
      replicas: ${REDIS_REPLICAS:-1}
    command:
      - sh
      - -c
      - exec redis-server --bind 0.0.0.0 --dir /data --appendonly yes --requirepass "$$(cat /run/secrets/redis/password)"
    volumes:
      - redis:/data
      - secrets-redis:/run/secrets/redis:ro
    depends_on: *after-secrets
    healthcheck:
      <<: *health
      test: REDISCLI_AUTH=$$(cat /run/secrets/redis/password) redis-cli -h 127.0.0.1 set health ok | grep -q OK

  airflow-worker:
    <<: *runs-tasks
    profiles: [celery]
    deploy:
      replicas: ${WORKERS:-2}
    command: [bash, -c, 'exec airflow celery worker --celery-hostname "$$HOSTNAME"']
    depends_on:
      <<: *task-servers
      redis: *task-server
    healthcheck:
      <<: *health
      interval: 1m
      test: >-
        CELERY_BROKER_URL=$$(cat /run/secrets/airflow/broker_url)
        celery inspect ping --timeout 10 --destination "celery@$$HOSTNAME"

  # Forecasts and predictions over HTTP: docs/outputs.md. It waits for MLflow by itself.
  lastgood-serve:
    <<: *lastgood-image
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    deploy:
      replicas: ${SERVE_REPLICAS:-1}
    entrypoint: [bash, /opt/airflow/with-secrets.sh, lastgood]
    command: [serve, --host, 0.0.0.0, --port, "8100"]
    ports: ["127.0.0.1:${SERVE_PORT:-8100}:8100"]
    env_file: [*own-settings]
    environment: *lastgood-settings
    volumes: [*pipelines, *data, *copies, *weights, *pipelines-secrets, "secrets-serve:/run/secrets/serve:ro"]
    depends_on:
      <<: *after-secrets
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: curl -fs http://lastgood-serve:8100/health

  # The two tools run the images that `up` built, so they are never older than the services.

  # The command line: docker compose run --rm lastgood status
  lastgood:
    <<: *contained
    profiles: [tools]
    image: ${COMPOSE_PROJECT_NAME}-airflow-migrate
    pull_policy: never
    entrypoint: [bash, /opt/airflow/with-secrets.sh, lastgood]
    working_dir: /opt/lastgood/out
    env_file: [*own-settings]
    environment:
      <<: *lastgood-settings
      # The name that the ledger gives for a move.
      LOGNAME: ${USER:-operator}
      LASTGOOD_AIRFLOW_API: ${AIRFLOW_SERVER_URL:-http://airflow-api:8080}
      LASTGOOD_AIRFLOW_USERNAME: admin
    volumes: [*pipelines, *data, *copies, *weights, *out, *pipelines-secrets, "secrets-cli:/run/secrets/cli:ro"]

  # Shows the logins: docker compose run --rm logins
  logins:
    <<: *contained
    profiles: [tools]
    image: ${COMPOSE_PROJECT_NAME}-secrets
    pull_policy: never
    network_mode: none
    logging: {driver: none}
    entrypoint: [python3, /opt/secrets/logins.py]
    environment:
      AIRFLOW_URL: *airflow-url
      MLFLOW_URL: *mlflow-url
      SERVE_URL: http://127.0.0.1:${SERVE_PORT:-8100}
    volumes:
      - secrets:/var/lib/secrets/all:ro

volumes:
  postgres:
  redis:
  s3:
  copies:
  weights:
  out:
  secrets:
  # Each holds copies from `secrets`, written again at every start.
  secrets-airflow:
  secrets-airflow-migrate:
  secrets-cli:
  secrets-mlflow:
  secrets-mlflow-accounts:
  secrets-mlflow-db:
  secrets-pipelines:
  secrets-postgres:
  secrets-redis:
  secrets-s3:
  secrets-serve:
