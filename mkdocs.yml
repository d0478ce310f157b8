# `make docs` gathers the pages in build/manual, laid out as they are here, and builds build/site.
site_name: tomrt
docs_dir: build/manual
site_dir: build/site
strict: true
theme:
  name: material
  font: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/typed]
          options: {show_root_heading: true, show_source: false, show_if_no_docstring: true, filters: ["!^_"]}
nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/guides/forecasting.md
      - docs/guides/planning.md
      - docs/guides/small-tables.md
      - docs/guides/risk-scoring.md
      - docs/guides/intervals.md
      - docs/guides/deploying.md
      - docs/guides/from-lightgbm.md
      - docs/guides/from-prophet.md
  - docs/how-it-works.md
  - Reference:
      - Commands: docs/commands.md
      - docs/api.md
      - docs/training.md
      - docs/families.md
      - docs/files.md
      - docs/runtime.md
      - docs/serving.md
      - docs/gpu.md
      - docs/systems.md
      - docs/csmtl.md
      - docs/format.md
  - Measurements:
      - docs/accuracy.md
      - docs/benchmarks.md
      - docs/papers.md
  - CHANGELOG.md
  - CONTRIBUTING.md
  - docs/architecture.md
