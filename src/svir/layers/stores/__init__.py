"""Where layers keep what must outlast a call: in memory, in a SQLite file or in Redis."""
