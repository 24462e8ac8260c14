"""Compiled kernels: arrays and scalars in, arrays and scalars out.

Indexing is unchecked here, so a kernel only ever sees arrays that the model has validated.
Kernels allocate nothing and release the GIL.
"""
