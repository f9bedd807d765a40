"""From particles in a file to results, in chunks: what the commands compute."""
