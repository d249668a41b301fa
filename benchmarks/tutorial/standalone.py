"""`airflow standalone` without its two log servers, which cannot be kept to loopback. That makes it lighter."""

from airflow.cli.commands import standalone_command


class SubCommand(standalone_command.SubCommand):
    def __init__(self, parent, name, command, env):
        quiet = ["--skip-serve-logs"] if name in ("scheduler", "triggerer") else []
        super().__init__(parent, name, [*command, *quiet], env)


if __name__ == "__main__":
    standalone_command.SubCommand = SubCommand
    standalone_command.StandaloneCommand().run()
