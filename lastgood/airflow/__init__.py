"""What the DAG files build on: tasks, dates, links and the plugin."""
