"""Exact rewrites that remove what keeps real exports off an NPU."""
