"""The rules of conf/rewrites and of users: their sources, their targets, and the fusions meant for GPUs."""
