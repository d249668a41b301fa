site_name: Lastgood
# So that the pages also open from a folder. Only search needs a server.
use_directory_urls: false
hooks: [tools/mkdocs_hooks.py]
extra_css: [site.css]
plugins:
  # So that `ready_by` finds `source.ready_by`.
  - search: {separator: '[\s\-.,:/]+'}

theme:
  name: material
  # Readers' browsers then load no font from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

# Only syntax that a git host renders too, with the anchors that it makes.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - tutorial.md
  - concepts.md
  - Guides: [plan-stock.md, bid-on-energy.md, call-customers.md, adopt.md, run-for-a-team.md, on-call.md]
  - Reference:
      - pipeline-file.md
      - cli.md
      - python.md
      - Data: [sources.md, init.md]
      - Models: [forecasts.md, rows.md, own-model.md, gate.md, experiments.md]
      - Predictions: [outputs.md, explanations.md, overrides.md, alerts.md, console.md]
      - Deployment: [airflow.md, team.md, existing-airflow.md, registry.md, environments.md, scaling.md, speed.md]
  - Working on Lastgood: [developing.md, architecture.md, simulation.md]
