"""From a data set and a kernel to a certified predictor."""
