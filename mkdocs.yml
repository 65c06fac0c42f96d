site_name: diel_ipy
site_description: Parallel workflows and coupled simulations from a Jupyter notebook, on MPI
strict: true
use_directory_urls: false  # so that site/index.html can be read without a server
exclude_docs: /tools/
hooks: [docs/tools/options.py]
extra_css: [manual.css]

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network; Pygments colours the code instead
  navigation_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
      default_lang: text

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_attribute_values: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started: index.md
  - install.md
  - Concepts:
      - concepts.md
      - workflows.md
      - modules.md
      - arrays.md
      - resizing.md
      - sites.md
      - views.md
  - How to:
      - mpi4py.md
      - Bring an existing program: programs.md
      - c-library.md
      - opendiel.md
      - Run on a cluster: clusters.md
      - Use files on other hosts: files.md
      - batch.md
      - teaching.md
      - Use Binder: binder.md
  - Reference:
      - magics.md
      - python.md
      - command.md
      - .cfg files: cfg-files.md
      - stored-data.md
      - history.md
      - origins.md
      - errors.md
      - limits.md
      - speed.md
      - architecture.md
