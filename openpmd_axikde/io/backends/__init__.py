"""Files and streams as stored: species, columns and attributes, with no physics."""
