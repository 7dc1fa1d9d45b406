site_name: moe
site_dir: build/site
strict: true
# So that the site also works when it is opened from disk.
use_directory_urls: false
exclude_docs: site/
hooks: [docs/site/hooks.py]

validation:
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/shared_text.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              warn_missing_types: false
              # tests/test_docstrings.py compares the arguments with the signatures.
              warn_unknown_params: false
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - own-table.md
      - own-models.md
      - air-showers.md
      - measured.md
      - pipeline.md
      - keras.md
      - mixture-dense.md
      - inspection.md
      - regions.md
      - combining.md
      - scale.md
  - Background:
      - how-it-works.md
      - glossary.md
      - results.md
  - Reference:
      - commands.md
      - estimators.md
      - files.md
      - backends.md
      - Python reference:
          - Overview: reference.md
          - reference/estimators.md
          - reference/inspection.md
          - reference/evaluation.md
          - reference/layers.md
          - reference/losses.md
          - reference/training.md
          - reference/callbacks.md
          - reference/tables.md
          - reference/datasets.md
