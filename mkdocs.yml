site_name: pyro-nlp
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [generate/site.css]
exclude_docs: generate/*.py
hooks: [docs/generate/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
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
      - classifying.md
      - labelling.md
      - annotators.md
      - models.md
      - tagging.md
      - parsing.md
      - linking.md
      - attention.md
      - dialogue.md
      - topics.md
      - topic-papers.md
      - sentences.md
  - Building on it:
      - distributions.md
      - structures.md
      - recurrences.md
      - language-models.md
      - layer.md
      - inference.md
      - api.md
      - adding-a-model.md
      - kit.md
      - contributing.md
  - Figures:
      - results.md
      - speed.md
