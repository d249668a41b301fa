# Lastgood for a team. `docker/up.sh` writes the secrets to .env and starts this; docs/team.md has the rest.
# tests/team runs these commands and settings as local processes.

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

x-mlflow: &mlflow
  <<: *contained
  build: {context: ., dockerfile: mlflow/Dockerfile}
  init: true
  deploy:
    replicas: ${MLFLOW_REPLICAS:-1}

x-lastgood-settings: &lastgood-settings
  LASTGOOD_HOME: /opt/lastgood
  LASTGOOD_DATABASE_URL: ${STORE_DB_URL:?run docker/up.sh, which writes .env}
  LASTGOOD_AIRFLOW_URL: ${AIRFLOW_BROWSER_URL:?}
  LASTGOOD_MLFLOW_URL: ${MLFLOW_BROWSER_URL:?}
  LASTGOOD_SMOKE_PREFIX: ${SMOKE_S3_URL:?}
  MLFLOW_TRACKING_URI: ${MLFLOW_SERVER_URL:?}
  MLFLOW_TRACKING_USERNAME: ${MLFLOW_PIPELINES_USER}
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PIPELINES_PASSWORD}
  AWS_ENDPOINT_URL_S3: ${S3_ENDPOINT}
  AWS_DEFAULT_REGION: ${S3_REGION:?}
  AWS_ACCESS_KEY_ID: ${PIPELINES_S3_KEY}
  AWS_SECRET_ACCESS_KEY: ${PIPELINES_S3_SECRET}

x-airflow-settings: &airflow-settings
  <<: *lastgood-settings
  # The image would otherwise wait for the database, which depends_on has done.
  CONNECTION_CHECK_MAX_COUNT: "0"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: ${AIRFLOW_DB_URL:?}
  AIRFLOW__CORE__EXECUTOR: ${AIRFLOW_EXECUTOR:-LocalExecutor}
  AIRFLOW__CORE__PARALLELISM: ${TASKS_AT_ONCE:?}
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: ${AIRFLOW_SERVER_URL:?}/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
  AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME: "0.3"
  AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES: "1"
  AIRFLOW__API__BASE_URL: ${AIRFLOW_BROWSER_URL:?}
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SESSION_SECRET:?}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?}
  AIRFLOW__CELERY__BROKER_URL: ${BROKER_URL:?}
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:?}
  # Task logs go to S3, so that they outlive the container that wrote them.
  AIRFLOW__LOGGING__REMOTE_LOGGING: "true"
  AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER: ${LOGS_S3_URL:?}
  AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID: task_logs
  AIRFLOW__LOGGING__DELETE_LOCAL_LOGS: "true"
  AIRFLOW_CONN_TASK_LOGS: "aws://"

# Where tasks are forked, the libraries are imported once beforehand, which saves each task seconds.
x-task-settings: &task-settings
  <<: *airflow-settings
  LASTGOOD_PRELOAD: "true"
  AIRFLOW__CORE__LAZY_LOAD_PLUGINS: "false"

x-lastgood: &lastgood
  <<: *contained
  build: {context: ., dockerfile: docker/airflow/Dockerfile}
  env_file: .env.airflow
  volumes:
    - ${TEAM_HOME:-./team}/pipelines:/opt/lastgood/pipelines:ro
    - ${TEAM_HOME:-./team}/data:/opt/lastgood/data:ro

x-airflow: &airflow
  <<: *lastgood
  restart: unless-stopped
  environment: *airflow-settings
  depends_on:
    airflow-api: {condition: service_healthy}
    mlflow-accounts: {condition: service_completed_successfully}
    s3: {condition: service_healthy}

services:
  postgres:
    <<: *contained
    image: postgres:15.18-bookworm
    user: postgres
    restart: unless-stopped
    deploy:
      replicas: ${POSTGRES_REPLICAS:-1}
    command: [postgres, -h, 0.0.0.0, -c, max_connections=200]
    shm_size: 256m
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:?}
      AIRFLOW_DB_PASSWORD: ${AIRFLOW_DB_PASSWORD:?}
      MLFLOW_DB_PASSWORD: ${MLFLOW_DB_PASSWORD:?}
      STORE_DB_PASSWORD: ${STORE_DB_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./docker/postgres/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      test: PGPASSWORD=$$STORE_DB_PASSWORD psql --host 127.0.0.1 --username lastgood --command 'SELECT 1'

  s3:
    <<: *contained
    build: {context: ., dockerfile: docker/s3/Dockerfile}
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    deploy:
      replicas: ${S3_REPLICAS:-1}
    command: [bash, /opt/s3/start.sh]
    environment:
      S3_SIZE: ${S3_SIZE:?}
      MLFLOW_S3_SECRET: ${MLFLOW_S3_SECRET}
      PIPELINES_S3_SECRET: ${PIPELINES_S3_SECRET}
    volumes:
      - s3:/var/lib/s3
    healthcheck:
      <<: *health
      test: bash /opt/s3/request.sh pipelines "$$PIPELINES_S3_SECRET" GET 'data?max-keys=1'

  mlflow-migrate:
    <<: *mlflow
    command: [bash, /opt/mlflow/start.sh, migrate]
    environment:
      MLFLOW_DB_URL: ${MLFLOW_DB_URL:?}
    depends_on:
      postgres: {condition: service_healthy}

  mlflow:
    <<: *mlflow
    restart: unless-stopped
    command: [bash, /opt/mlflow/start.sh, serve]
    ports: ["127.0.0.1:${MLFLOW_UI_PORT:?}:5000"]
    environment:
      MLFLOW_DB_URL: ${MLFLOW_DB_URL:?}
      MLFLOW_BROWSER_URL: ${MLFLOW_BROWSER_URL:?}
      MLFLOW_SERVER_URL: ${MLFLOW_SERVER_URL:?}
      MLFLOW_UI_PORT: ${MLFLOW_UI_PORT:?}
      MLFLOW_WORKERS: ${MLFLOW_PROCESSES:-1}
      MLFLOW_ARTIFACTS_DESTINATION: ${ARTIFACTS_S3_URL:?}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_SECRET:?}
      AWS_ENDPOINT_URL_S3: ${S3_ENDPOINT}
      AWS_DEFAULT_REGION: ${S3_REGION:?}
      AWS_ACCESS_KEY_ID: ${MLFLOW_S3_KEY}
      AWS_SECRET_ACCESS_KEY: ${MLFLOW_S3_SECRET}
    depends_on:
      mlflow-migrate: {condition: service_completed_successfully}
      s3: {condition: service_healthy}
    healthcheck:
      <<: *health
      # /health answers even when the database, the logins or the allowed hosts are wrong.
      test: >-
        echo "user = admin:$$MLFLOW_AUTH_ADMIN_PASSWORD" | curl --fail --silent --config -
        'http://mlflow:5000/api/2.0/mlflow/experiments/search?max_results=1'

  mlflow-accounts:
    <<: *lastgood
    deploy:
      replicas: ${MLFLOW_REPLICAS:-1}
    entrypoint: [python, -m, lastgood.team.accounts]
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?}
      PIPELINES_PASSWORD: ${MLFLOW_PIPELINES_PASSWORD}
      VIEWER_PASSWORD: ${MLFLOW_VIEWER_PASSWORD:?}
    depends_on:
      mlflow: {condition: service_healthy}

  airflow-migrate:
    <<: *lastgood
    command: [bash, /opt/airflow/migrate.sh]
    environment:
      <<: *airflow-settings
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?}
      VIEWER_PASSWORD: ${AIRFLOW_VIEWER_PASSWORD:?}
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command: [airflow, api-server, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:${AIRFLOW_UI_PORT:?}:8080"]
    depends_on:
      airflow-migrate: {condition: service_completed_successfully}
    # The API reports its database and the others' heartbeats. `airflow jobs check` would cost seconds of CPU a call.
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"metadatabase":{"status":"healthy"'

  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler]
    environment: *task-settings
    healthcheck:
      <<: *health
      test: curl -fs http://airflow-api:8080/api/v2/monitor/health | grep -q '"scheduler":{"status":"healthy"'

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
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
    image: redis:7.2.12-bookworm
    user: redis
    restart: unless-stopped
    deploy:
      replicas: ${REDIS_REPLICAS:-1}
    command: [sh, -c, 'exec redis-server --bind 0.0.0.0 --dir /data --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes:
      - redis:/data
    healthcheck:
      <<: *health
      test: redis-cli -h 127.0.0.1 set health ok | grep -q OK

  airflow-worker:
    <<: *airflow
    profiles: [celery]
    deploy:
      replicas: ${WORKERS:-2}
    command: [bash, -c, 'exec airflow celery worker --celery-hostname "$$HOSTNAME"']
    stop_grace_period: 10m
    environment:
      <<: *task-settings
      # A stop then reaches the worker alone, which lets its tasks finish.
      DUMB_INIT_SETSID: "0"
    depends_on:
      airflow-scheduler: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      interval: 1m
      test: celery --broker "$$AIRFLOW__CELERY__BROKER_URL" inspect ping --timeout 10 --destination "celery@$$HOSTNAME"

  # Forecasts and predictions over HTTP: docs/outputs.md. It waits for MLflow by itself.
  lastgood-serve:
    <<: *lastgood
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    deploy:
      replicas: ${SERVE_REPLICAS:-1}
    entrypoint: [lastgood]
    command: [serve, --host, 0.0.0.0, --port, "8100"]
    ports: ["127.0.0.1:${SERVE_PORT:?run docker/up.sh, which adds it to .env}:8100"]
    environment:
      <<: *lastgood-settings
      LASTGOOD_SERVE_TOKEN: ${SERVE_SECRET:?run docker/up.sh, which adds it to .env}
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: curl -fs http://lastgood-serve:8100/health

  # The command line: docker compose run --rm lastgood status
  lastgood:
    <<: *lastgood
    profiles: [tools]
    entrypoint: [lastgood]
    environment:
      <<: *lastgood-settings
      # The name that the ledger gives for a move.
      LOGNAME: ${USER:-operator}
      LASTGOOD_AIRFLOW_API: ${AIRFLOW_SERVER_URL:?}
      LASTGOOD_AIRFLOW_USERNAME: admin
      LASTGOOD_AIRFLOW_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?}

volumes:
  postgres:
  redis:
  s3:
