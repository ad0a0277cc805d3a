"""What the rewrite and surgery pipes edit graphs with: shapes, drafts of new nodes, and passes."""
