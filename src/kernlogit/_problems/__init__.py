"""The objective J: an operator, a loss and a penalty, with the certificate of a solution."""
