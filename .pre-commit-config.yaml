# The hooks use the tools that ./test installs, so their versions equal those in CI.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types_or: [python, pyi]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types_or: [python, pyi]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, files: ^src/, pass_filenames: false}
      - {id: import-linter, name: import-linter, entry: .venv/bin/lint-imports, language: system, files: ^src/, pass_filenames: false}
