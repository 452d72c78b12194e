import os

import torch

# Triton reads this when a kernel is defined. Servers that tests start do not inherit it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
