"""The ledger, the tables, the load modes and one module a database."""
