from ._backend import check_kernel, gram, kernel_matmul
from ._kernels.distance import *
from ._kernels.dot import *
from ._kernels.given import *
