"""What needs a person: failing checks, late feeds and notices."""
