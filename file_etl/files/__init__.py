"""A feed's files: watching its drop folder, archiving, staging and deleting. It knows nothing of its tables."""
