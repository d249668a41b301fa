#!/bin/bash
# Brings Airflow's database and the store to this release, and adds the two logins if they are missing.
set -euo pipefail

airflow db migrate
python -c 'from lastgood.home import Home; from lastgood.store.database import Store; Store.open(Home.find().database_url)'

login() {
    airflow users create --username "$1" --role "$2" --password "$3" --firstname "$1" --lastname "" --email "$1@localhost"
}
login admin Admin "$ADMIN_PASSWORD"
login viewer Viewer "$VIEWER_PASSWORD"
