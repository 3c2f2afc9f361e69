site_name: hmmfast
site_description: Fast, exact hidden Markov models
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from a folder
exclude_docs: /tools/
hooks: [docs/tools/pages.py]
watch: [README.md, CHANGELOG.md, python]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_", "!^(core|fitted_data|counted|named|of|of_one|of_one_step)$"]
            docstring_style: null
            extensions: [docs/tools/docstrings.py]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_attribute_values: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - getting-started.md
      - Installing: installing.md
  - Models:
      - models.md
      - Families: families.md
      - inputs.md
      - durations.md
      - Other families: own-emissions.md
      - continuous.md
  - Fitting:
      - learning.md
      - labelled-data.md
      - after-a-fit.md
      - frames-and-plots.md
  - Streams and trellises:
      - streams.md
      - trellises.md
  - Other ways in:
      - command-line.md
      - scikit-learn.md
      - pytorch-and-jax.md
      - hmmlearn.md
      - distributed.md
      - hmmcore.md
  - API reference:
      - Overview: reference.md
      - hmmfast: reference/hmmfast.md
      - Families: reference/families.md
      - Results: reference/results.md
      - plot: reference/plot.md
      - sklearn: reference/sklearn.md
      - continuous: reference/continuous.md
      - distributed: reference/distributed.md
      - accel: reference/accel.md
      - torch: reference/torch.md
      - jax: reference/jax.md
  - Background:
      - formulas.md
      - performance.md
      - limits.md
      - papers.md
      - architecture.md
      - engine.md
      - changelog.md
