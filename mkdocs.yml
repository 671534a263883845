site_name: pyro-nlp
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [generate/site.css]
exclude_docs: generate/*.py
hooks: [docs/generate/hooks.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
not_in_nav: source/
nav:  # The hooks add the tutorials and a page for each model.
  - Which model: index.md
  - Using it:
      - usage.md
      - data.md
      - encoders.md
      - scale.md
      - limits.md
  - Families:
      - models.md
      - tagging.md
      - parsing.md
      - linking.md
      - attention.md
      - dialogue.md
      - topics.md
      - sentences.md
  - Building on it:
      - distributions.md
      - inference.md
      - api.md
      - adding-a-model.md
  - Figures:
      - results.md
      - speed.md
