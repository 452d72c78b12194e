site_name: Lethegate
site_description: Stop a served language model from talking about a subject, then erase it from the weights
strict: true
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # it would come from another host
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/install.md
      - how-to/serve.md
      - how-to/console.md
      - how-to/block.md
      - how-to/teams.md

      - how-to/check-other-models.md
      - how-to/decisions.md
      - how-to/erase.md
      - how-to/worker.md
      - how-to/evidence.md
      - how-to/edit.md
      - how-to/audit.md
      - how-to/swap.md
      - how-to/deploy.md
      - how-to/back-up.md
      - how-to/monitor.md
      - how-to/access.md
      - how-to/fair-use.md
      - how-to/admin-api.md
      - how-to/sae.md
      - how-to/prepare-data.md
  - Reference:
      - reference/commands.md
      - reference/serve.md
      - reference/routes.md
      - reference/metrics.md
      - reference/audit.md
      - reference/refusals.md
      - reference/files.md
  - Explanations:
      - explanation/architecture.md
      - explanation/detectors.md
      - explanation/audits.md
      - explanation/security.md
  - Measured results: results.md
  - Glossary: glossary.md
