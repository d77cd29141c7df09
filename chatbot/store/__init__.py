"""The database: the only SQL against stored data."""
