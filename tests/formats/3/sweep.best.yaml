config_version: 1
ep:
  name: qnn
