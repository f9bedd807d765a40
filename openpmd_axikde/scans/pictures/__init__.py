"""The picture of the cleaning. Importing it loads matplotlib."""
