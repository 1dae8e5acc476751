site_name: Cyclops
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
hooks:
  - scripts/ci/write_llms_txt.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [!ENV MERGED_SOURCES]
          options:
            filters: ["!^_", "!^model_config$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - examples.md
  - Guides:
      - agents.md
      - models.md
      - local-models.md
      - custom-models.md
      - tools.md
      - middleware.md
      - pauses.md
      - handoffs.md
      - guardrails.md
      - safety.md
      - sessions.md
      - memory.md
      - mcp.md
      - code-mode.md
      - replay.md
      - command.md
      - server.md
      - temporal.md
      - deploying.md
      - upgrading.md
  - Tool packs:
      - web-tools.md
      - data-tools.md
      - sandbox.md
      - workspace-tools.md
      - git-delivery.md
  - Moving over:
      - from-pydantic-ai.md
      - from-openai-agents.md
      - migration.md
  - About:
      - architecture.md
      - security.md
      - benchmarks.md
      - contributing.md
  - Reference:
      - reference/core.md
      - reference/toolkit.md
      - reference/memory.md
      - reference/mcp.md
      - reference/web.md
      - reference/data.md
      - reference/sandbox.md
      - reference/workspace.md
      - reference/server.md
      - reference/temporal.md
