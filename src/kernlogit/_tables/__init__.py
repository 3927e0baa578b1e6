"""Raw tables: the types of their columns, and how their cells become floats."""
