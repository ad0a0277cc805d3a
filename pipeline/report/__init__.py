"""What a run tells and writes: its records, and those as console text, JSON, CSV, a page and files."""
