# The manual as a site: pip install -e ".[docs,litert]", then mkdocs serve. The build runs the tutorials.
site_name: Workbench
strict: true
use_directory_urls: false
hooks: [docs/tools/hooks.py]
exclude_docs: tools/
extra_css: [site.css]
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }

theme:
  name: material
  font: false # the site asks no other host for anything
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "^__getitem__$"]

nav:
  - Start:
      - index.md
      - results.md
      - views.md
  - Tutorials:
      - tutorials/1-first-comparison.md
      - tutorials/2-hunting-a-backend-bug.md
      - tutorials/3-npu-before-the-board.md
      - tutorials/4-a-boards-dump.md
      - tutorials/5-a-vendors-compiler.md
      - tutorials/6-a-tflite-model.md
      - tutorials/7-your-own-kernel.md
      - tutorials/8-a-sign-off.md
      - tutorials/9-sweep-a-backend.md
  - Tasks:
      - devices.md
      - datasets.md
      - fixing.md
      - nightly.md
      - accuracy.md
      - remedies.md
      - host.md
      - pytorch.md
      - conversions.md
      - language.md
      - steps.md
      - quantization.md
      - tflite.md
      - npus.md
      - compilers.md
      - dumps.md
      - backends.md
      - plugins.md
      - sweep.md
  - Reference:
      - method.md
      - causes.md
      - api.md
      - reference.md
      - limits.md
      - formats.md
      - glossary.md
      - figures.md
      - known-faults.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
