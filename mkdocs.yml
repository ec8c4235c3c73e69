site_name: graphemb
site_dir: build/manual
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Vectors for nodes: embed.md
  - Recommendations: recommend.md
  - Whole graphs: whole-graphs.md
  - Methods:
      - methods.md
      - skip-gram.md
      - sparse-methods.md
      - training.md
  - files.md
  - command-line.md
  - evaluation.md
  - large-runs.md
  - gpu.md
  - benchmarks.md
  - migrating.md
  - formats.md
  - architecture.md
  - reference.md
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Constructors and their docstrings are made from the settings, at import.
            force_inspection: true
            extensions: ["docs/hooks.py:ReferenceFormatter"]
            filters: ["!^_"]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
