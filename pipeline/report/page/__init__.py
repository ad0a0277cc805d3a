"""The page that `--html` writes: one file that needs no network. Python lays things out; templates/ draws them."""
