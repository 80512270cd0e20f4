- id: nika-check
  name: nika check
  description: Audit Nika workflows without running them.
  entry: nika check
  language: python
  files: '\.nika(\.ya?ml)?$'
