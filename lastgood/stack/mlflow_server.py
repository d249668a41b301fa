"""MLflow's server with logins, in one process. `mlflow server` would import everything twice, to start a second."""

from lastgood.home import Home
from lastgood.registry import connection
from lastgood.stack import child


def main() -> None:
    home = Home.find()
    with child.tied_to_parent("server"):
        with child.loading():
            from mlflow.server import auth

            if home.tracking_uri == home.local_tracking_uri:
                connection.prepare(home)
            app = auth.create_app()
            # MLflow reads the password only when it first creates the user, and credentials.json may have changed.
            auth.store.update_user(str(auth.auth_config.admin_username), password=auth.auth_config.admin_password)
        child.serve(app, child.inherited_listener())


if __name__ == "__main__":
    main()
