site_name: jaxvq
strict: true
use_directory_urls: false # so that the pages also open from the disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_pages.py]
watch: [jaxvq, notebooks, README.md, CHANGELOG.md, CONTRIBUTING.md]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  icon:
    logo: material/scatter-plot
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-,.:()\[\]"=]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [griffe_inherited_docstrings, docs/site_reference.py]
            docstring_options:
              warnings: false # types are in the signatures, and one entry may name several arguments
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            line_length: 70
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - choosing.md
      - switching.md
      - glossary.md
      - changelog.md
  - Guides:
      - Differentiable quantisers:
          - stochastic.md
          - unmixing.md
          - training.md
          - layer.md
          - tracing.md
      - Clusters and maps:
          - kmeans.md
          - maps.md
          - growing.md
          - rules.md
      - Embeddings and recordings:
          - codec.md
          - sequences.md
      - Tables:
          - tutorial.md
          - command.md
          - files.md
      - Running it:
          - scale.md
          - accelerators.md
      - Theory:
          - theory.md
          - findings.md
  - Notebooks:
      - notebooks/stochastic_quantizer.md
      - notebooks/unmixing.md
      - notebooks/vq_vae.md
      - notebooks/compressing_embeddings.md
      - notebooks/firing_neurons.md
      - notebooks/energies.md
  - Reference:
      - Functions: api.md
      - Estimators:
          - StochasticVQ: api/jaxvq.StochasticVQ.md
          - KMeans: api/jaxvq.KMeans.md
          - Codec: api/jaxvq.Codec.md
          - SequenceVQ: api/jaxvq.SequenceVQ.md
          - SOM: api/jaxvq.SOM.md
          - NeuralGas: api/jaxvq.NeuralGas.md
          - GrowingNeuralGas: api/jaxvq.GrowingNeuralGas.md
          - GrowingCellStructures: api/jaxvq.GrowingCellStructures.md
          - GrowingGrid: api/jaxvq.GrowingGrid.md
          - GrowingSOM: api/jaxvq.GrowingSOM.md
          - RecruitingRegressor: api/jaxvq.RecruitingRegressor.md
      - Modules:
          - soft: api/jaxvq.soft.md
          - hard: api/jaxvq.hard.md
          - nn: api/jaxvq.nn.md
          - nn.flax: api/jaxvq.nn.flax.md
          - codec: api/jaxvq.codec.md
          - graphs: api/jaxvq.graphs.md
          - metrics: api/jaxvq.metrics.md
          - plot: api/jaxvq.plot.md
          - io: api/jaxvq.io.md
          - theory: api/jaxvq.theory.md
          - estimators.clustering: api/jaxvq.estimators.clustering.md
          - estimators.exchange: api/jaxvq.estimators.exchange.md
          - estimators.scaling: api/jaxvq.estimators.scaling.md
          - report.table: api/jaxvq.report.table.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/stochastic.md
      - benchmarks/layer.md
      - benchmarks/kmeans.md
      - benchmarks/maps.md
      - benchmarks/codec.md
      - benchmarks/tables.md
      - benchmarks/sequences.md
  - Contributing:
      - contributing.md
      - architecture.md
      - backends.md
