"""The database. `engine.Store` opens it, and `backend.Backend` is what each kind provides."""
