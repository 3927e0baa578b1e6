"""The functional API: from users' data to a model."""
