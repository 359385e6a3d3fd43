"""One verb a file. A step joins folders, readers and the warehouse, and knows nothing of Dagster."""
