"""Pictures of the results. This is the only package that imports matplotlib."""
