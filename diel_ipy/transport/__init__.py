"""Moving bytes. Importing `control` or `bell` does not start MPI; importing the others does."""
