"""The private API of torch with which the simulated card passes itself off as CUDA.

`places.py` tags each meta storage with the device that it stands for. `installation.py` puts the card into torch:
the function mode of `calls.py`, and the kernels of `autocast.py` and `composites.py`. `cuda_api.py` and
`memory_api.py` answer for `torch.cuda`, and `torch_patches.py` and `samplers.py` keep the rest of torch working.
`gradient_reuse.py`, `earlier_objects.py` and `aten.py` each read one thing that torch does not publish.
"""
