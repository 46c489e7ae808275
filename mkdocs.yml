site_name: marl
site_description: Mean-field multi-agent reinforcement learning on PyTorch and TensorFlow
use_directory_urls: false  # so that the site also opens from a folder
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - How to:
      - Install: install.md
      - Fix common errors: errors.md
      - Use your own environment: environments.md
      - Write a batched simulator: batched.md
      - Read sets, and play any team size: sets.md
      - Train traffic signals: traffic.md
      - Score and watch a run: evaluation.md
      - Find a Nash equilibrium: equilibria.md
      - Solve a crowd's model: solving.md
      - Find tolls for a road network: routing.md
      - Solve a crowd under shocks: shocks.md
      - Play the champion: champion.md
      - Export a policy: export.md
      - Track a run: trackers.md
      - Sweep: sweeps.md
      - Tune with Optuna: tuning.md
      - Compare and plot: comparing.md
      - Bring your own parts: extending.md
      - Train on several devices: distributed.md
      - Learn an auction: auctions.md
  - Reference:
      - commands.md
      - configuration.md
      - api.md
      - algorithms.md
      - buffers.md
      - backends.md
      - run-format.md
      - architecture.md
  - Results:
      - Speed and strength: results.md
      - defaults.md
      - mean-fields.md
      - teams.md
      - paper.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
