"""Users' SQL in a load: what it computes, which rows it keeps, and the statements that run round it."""
