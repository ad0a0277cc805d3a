scheme: auto
