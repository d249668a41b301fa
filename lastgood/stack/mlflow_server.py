"""MLflow's own `mlflow server` command, with logins and one worker. `settings` gives it its database and port."""

from lastgood.home import Home
from lastgood.registry import connection
from lastgood.stack import child, settings

OPTIONS = {
    "--app-name": "basic-auth",
    "--host": settings.LOOPBACK,
    "--workers": "1",
    "--uvicorn-opts": "--no-access-log --no-proxy-headers --timeout-graceful-shutdown 1",
}


def main() -> None:
    home = Home.find()
    with child.tied_to_parent("server"):
        with child.loading():
            import mlflow.server.auth  # noqa: F401

            if home.tracking_uri == home.local_tracking_uri:
                connection.prepare(home)
        child.run_command("mlflow", "server", "--no-serve-artifacts", *map("=".join, OPTIONS.items()))


if __name__ == "__main__":
    main()
