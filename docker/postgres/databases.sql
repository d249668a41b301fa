-- Run once, on an empty volume: a database for each of the three, which no other role may enter.
\set airflow_password `cat /run/secrets/postgres/airflow`
\set mlflow_password `cat /run/secrets/postgres/mlflow`
\set store_password `cat /run/secrets/postgres/lastgood`

CREATE ROLE airflow LOGIN PASSWORD :'airflow_password';
CREATE ROLE mlflow LOGIN PASSWORD :'mlflow_password';
CREATE ROLE lastgood LOGIN PASSWORD :'store_password';

CREATE DATABASE airflow OWNER airflow;
CREATE DATABASE mlflow OWNER mlflow;
CREATE DATABASE lastgood OWNER lastgood;

REVOKE ALL ON DATABASE airflow, mlflow, lastgood FROM PUBLIC;
