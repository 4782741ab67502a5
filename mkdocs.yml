site_name: Lamella
site_dir: build/site
use_directory_urls: false # So that the pages open from disk.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

hooks: [tools/docs_hooks.py, tools/docs_reference.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src] # The source is read, not imported, so nothing need be compiled.
          options:
            docstring_style: null
            extensions: [tools/docs_reference.py]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Starting: [install.md, pytorch.md, tutorial.md, tagger-tutorial.md, scans-tutorial.md, python-tutorial.md, command-line.md, CHANGELOG.md]
  - Building a net:
      - layers.md
      - graphs.md
      - sequences.md
      - sets.md
      - recurrent.md
      - models.md
      - from-torch.md
      - custom-layers.md
      - variables.md
      - compile.md
  - Data: [data.md, loaders.md, patches.md, forecasting.md, objects.md, data-formats.md, text-tables.md, writing.md, joining.md]
  - Training: [transforms.md, tables.md, training.md, optimizers.md, metrics.md, tiles.md, folds.md, checkpoints.md]
  - Hardware: [cpu.md, parallel.md, cuda.md, performance.md]
  - Files:
      - model-file.md
      - deploying.md
      - formats/index.md
      - formats/onnx.md
      - formats/cpp.md
      - formats/tmva.md
      - formats/nnabla.md
      - formats/dl4j.md
      - formats/lbann.md
      - formats/limits.md
  - Coming from:
      - coming-from/pytorch.md
      - coming-from/tmva.md
      - coming-from/nnabla.md
      - coming-from/deeplearning4j.md
      - coming-from/lbann.md
      - coming-from/deeplearning-scala.md
  - Reference:
      - reference/index.md
      - reference/commands.md
      - reference/config.md
      - reference/automatic-nets.md
      - reference/segmentation.md
      - reference/layers.md
      - reference/convolution.md
      - reference/recurrent-cells.md
      - reference/attention.md
      - reference/sets.md
      - reference/initialisers.md
      - reference/layer-members.md
      - reference/input-types.md
      - reference/masks.md
      - reference/variables.md
      - reference/numpy.md
      - reference/indexing.md
      - reference/workspaces.md
      - reference/loading.md
      - reference/formulas.md
      - reference/datasets.md
      - reference/file-columns.md
      - reference/text-table-rules.md
      - reference/scans.md
      - reference/output-files.md
      - reference/training.md
      - reference/transforms.md
      - reference/losses.md
      - reference/optimizers.md
      - reference/metrics.md
      - reference/callbacks.md
      - reference/checkpoints.md
      - reference/sklearn.md
      - reference/cpu.md
      - reference/parallel.md
      - reference/cuda.md
      - reference/model-file.md
      - reference/pytorch.md
      - reference/other-frameworks.md
  - API reference:
      - api/lamella.md
      - api/nn.md
      - api/ops.md
      - api/optim.md
      - api/data.md
      - api/callbacks.md
      - api/metrics.md
      - api/models.md
      - api/segmentation.md
      - api/formats.md
      - api/sklearn.md
  - Changing it: [architecture.md, kernels.md, adding-an-op.md, CONTRIBUTING.md]
