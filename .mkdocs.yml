site_name: Cyclops
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
exclude_docs: /tables/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.quotes: { callouts: true }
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
  - Getting started:
      - getting-started/installation.md
      - getting-started/tutorial.md
      - getting-started/examples.md
      - getting-started/from-pydantic-ai.md
      - getting-started/from-openai-agents.md
      - Coming from earlier libraries: getting-started/from-earlier-libraries.md
  - Guides:
      - guides/agents.md
      - guides/models.md
      - guides/clouds.md
      - guides/structured-output.md
      - Multimodal: guides/multimodal.md
      - guides/streaming.md
      - guides/steering.md
      - guides/message-history.md
      - guides/sessions.md
      - guides/dependency-injection.md
      - guides/human-in-the-loop.md
      - guides/fastapi.md
      - Multi-agent: guides/multi-agent.md
      - guides/guardrails.md
      - guides/middleware.md
      - guides/memory.md
      - RAG: guides/rag.md
      - guides/key-value-memory.md
      - guides/local-models.md
      - guides/custom-models.md
      - guides/testing.md
      - guides/stop-reasons.md
      - guides/cli.md
      - guides/coding.md
  - Tools:
      - tools/function-tools.md
      - tools/mcp-client.md
      - tools/mcp-server.md
      - tools/web.md
      - tools/data.md
      - tools/workspace.md
      - tools/skills.md
      - Git delivery: tools/git-delivery.md
      - tools/shell.md
      - tools/sandbox.md
      - tools/code-mode.md
      - tools/tool-search.md
      - tools/provider-tools.md
      - tools/plugins.md
  - Running in production:
      - production/deployment.md
      - production/prompt-injection.md
      - production/security.md
      - production/budgets.md
      - Compaction: production/compaction.md
      - production/retries.md
      - production/prompt-caching.md
      - Background runs: production/background-runs.md
      - production/crash-recovery.md
      - Observability: production/observability.md
      - Databases: production/databases.md
      - production/server.md
      - production/frontends.md
      - Temporal: production/temporal.md
      - production/session-replay.md
      - production/upgrading.md
      - production/troubleshooting.md
  - Reference:
      - reference/glossary.md
      - reference/defaults.md
      - reference/exceptions.md
      - reference/benchmarks.md
      - reference/cli.md
      - reference/events.md
      - reference/approvals.md
      - Middleware: reference/middleware.md
      - reference/providers.md
      - Tool schemas: reference/tool-schemas.md
      - reference/session-log.md
      - Memory: reference/memory.md
      - Documents: reference/documents.md
      - MCP: reference/mcp.md
      - Web tools: reference/web-tools.md
      - Data tools: reference/data-tools.md
      - Workspace tools: reference/workspace-tools.md
      - Git delivery: reference/git-delivery.md
      - Server: reference/server.md
      - Runner: reference/runner.md
      - Temporal: reference/temporal.md
  - Alternative APIs:
      - reference/alternatives/agent-options.md
      - reference/alternatives/prompt-and-continue.md
      - reference/alternatives/agent-tool.md
      - reference/alternatives/hooks.md
      - reference/alternatives/stream-fn.md
      - reference/alternatives/mcp-bridge.md
  - API reference:
      - reference/api/core.md
      - reference/api/toolkit.md
      - reference/api/memory.md
      - reference/api/mcp.md
      - reference/api/web.md
      - reference/api/data.md
      - reference/api/sandbox.md
      - reference/api/workspace.md
      - reference/api/runner.md
      - reference/api/server.md
      - reference/api/temporal.md
  - Contributing:
      - contributing.md
      - architecture.md
