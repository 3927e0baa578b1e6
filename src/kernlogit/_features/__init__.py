"""From rows to the features that a kernel compares, and the metrics and profiles on those."""
