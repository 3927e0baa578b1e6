from .baseline_f32 import *
