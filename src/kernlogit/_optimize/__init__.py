"""The objective, its certificate and its solvers. They see operators, and no raw data."""
