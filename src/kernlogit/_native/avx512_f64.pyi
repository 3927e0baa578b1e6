from .baseline_f64 import *
