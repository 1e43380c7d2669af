site_name: Leafscope
site_description: Plant disease detection in photos, offline on a CPU
strict: true
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false  # no requests to a font host
  features: [content.code.copy, navigation.sections]
extra_css: [extra.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false}
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Overview: index.md
  - Diagnosis:
      - Shell and Python: diagnose.md
      - Web page and HTTP API: serve.md
      - Field surveys: survey.md
      - ONNX export: export.md
      - Output files: outputs.md
  - Measurement:
      - Severity: severity.md
      - Trial analysis: trials.md
      - Anomaly detection and clustering: anomaly.md
      - Multispectral input: multispectral.md
  - Your own models:
      - Few-shot learning: teach.md
      - Active learning: label.md
      - Data set formats: datasets.md
      - Data set audit: audit.md
      - Training: training.md
      - Evaluation and metrics: evaluation.md
  - Research:
      - Baselines: baselines.md
      - Lab-to-field studies: study.md
      - Synthetic data: synth.md
  - Reference:
      - Python API: api.md
      - Accuracy: accuracy.md
      - Speed: speed.md
      - Scaling: sizing.md
      - Model format: models.md
      - Model cards: [model-cards/field.md, model-cards/fast.md, model-cards/severity.md, model-cards/quality.md, model-cards/tissue.md]
      - Architecture: architecture.md
