"""From users' containers to checked rows, labels and weights."""
