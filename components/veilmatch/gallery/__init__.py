"""The SQLite store of enrolled subjects, and its 1:N search."""
