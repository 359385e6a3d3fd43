"""MariaDB and MySQL, where DDL commits, values may be cut with only a warning, and text compares without case."""
