"""From words and files to jobs: Hydra, the schema, where models and providers are, and lock files."""
