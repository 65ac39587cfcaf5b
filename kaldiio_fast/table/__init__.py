"""Reading tables: by key, in order, and ahead of a consumer."""
