"""Users' tables: the modes that fill them, and the databases that hold them."""
