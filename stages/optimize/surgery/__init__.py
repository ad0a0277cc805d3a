"""The last pipe: repairs to attention masks, on what the other pipes leave."""
