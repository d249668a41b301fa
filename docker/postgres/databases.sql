-- Run once, on an empty volume: a database for each of the three, which no other role may enter.
\getenv airflow_password AIRFLOW_DB_PASSWORD
\getenv mlflow_password MLFLOW_DB_PASSWORD
\getenv store_password STORE_DB_PASSWORD

CREATE ROLE airflow LOGIN PASSWORD :'airflow_password';
CREATE ROLE mlflow LOGIN PASSWORD :'mlflow_password';
CREATE ROLE lastgood LOGIN PASSWORD :'store_password';

CREATE DATABASE airflow OWNER airflow;
CREATE DATABASE mlflow OWNER mlflow;
CREATE DATABASE lastgood OWNER lastgood;

REVOKE ALL ON DATABASE airflow, mlflow, lastgood FROM PUBLIC;
