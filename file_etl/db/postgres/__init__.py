"""PostgreSQL: COPY, advisory locks and a block-range index."""
