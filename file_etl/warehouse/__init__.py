"""Users' tables: the modes that fill them, and the SQL that runs in a load."""
