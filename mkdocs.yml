site_name: debolt
strict: true
theme: readthedocs

validation:
  anchors: warn
  omitted_files: warn

nav:
  - index.md
  - Tables: [imputation.md, tables.md, checking.md, learning-the-noise.md, consensus.md, regression.md, surveys.md]
  - Other data: [images.md, sequences.md, readout.md]
  - Models: [neural.md, machines.md, denoising-a-model.md, curves.md]
  - Evidence: [trust.md, figures.md]
  - Reference: [commands.md, python.md, api.md, columns.md, table-files.md, image-files.md, model-files.md]
  - Inside: [method.md, architecture.md]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      # The same anchors as GitHub's, so that links work in both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            # The classes' other public methods are for the rest of debolt, and for subclasses.
            filters:
              - ^(fit|fit_denoise|fit_transform|partial_fit|denoise|transform|posterior|posterior_batches|draws)$
              - ^(sample|sample_posterior|gibbs|score|score_samples|likelihood|corrupt)$
              - ^(save|around|from_parameters|to_parameters|learn_patch_model|[a-z][a-z_]*_)$
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_source: false
