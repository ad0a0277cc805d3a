"""The typed schema of the configuration, its Hydra groups, and the tables that both derive from."""
