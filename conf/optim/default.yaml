preset: default
