"""What a predictor uses, and how sure it is."""
