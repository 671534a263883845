"""Features for the taggers."""
