preset: max
