site_name: kernlogit
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - install.md
  - tables.md
  - after-training.md
  - kernel-basics.md
  - kernels.md
  - credit.md
  - sequences.md
  - fitting.md
  - from-scikit-learn.md
  - large-data.md
  - shipping.md
  - saving.md
  - method.md
  - API reference: api.md
  - limits.md
  - benchmarks.md
  - each-table.md
  - architecture.md
extra_css: [style.css]
