"""The last pipe: repairs for half precision, on what the other pipes leave."""
