site_name: agentskills
site_dir: build/site
use_directory_urls: false # So that the site also opens from the disk.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/_site/hooks.py]
exclude_docs: _site/
not_in_nav: source/
watch: [README.md, CONTRIBUTING.md, agentskills, examples]

theme:
  name: material
  font: false # Neither the build nor the site fetches anything.
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
      # The same anchors as on a git host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [dataclasses, docs/_site/reference.py] # Ours must run last.
            filters: ["!^_", "!^TYPE_CHECKING$"]
            members_order: source
            inherited_members: true
            merge_init_into_class: true
            show_if_no_docstring: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

nav:
  - Overview: index.md
  - Guides:
      - first-skill.md
      - first-service.md
      - support-desk.md
      - releasing-skills.md
      - examples/README.md
  - Agents:
      - agent.md
      - models.md
      - tools.md
      - mcp.md
      - hooks.md
      - approvals.md
      - sub-agents.md
      - compaction.md
  - Skills:
      - skills.md
      - installing.md
      - skillbox.md
      - repositories.md
      - tenants.md
      - registry.md
      - search.md
      - testing-skills.md
      - evaluation.md
  - Running code:
      - execution.md
      - workbench.md
      - network.md
  - Serving:
      - serving.md
      - chat-page.md
      - protocols.md
      - sessions.md
      - runs.md
  - Operations:
      - production.md
      - deploying.md
      - tracing.md
      - security.md
      - upgrading.md
  - Reference:
      - cli.md
      - limits.md
      - performance.md
      - from-java.md
      - architecture.md
      - CONTRIBUTING.md
  - API reference: # The hook adds a page for each public module.
      - api.md
