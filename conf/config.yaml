# Every other default is in schema.py.
defaults:
  - ep: auto
  - optim: default
  - executor: threads
