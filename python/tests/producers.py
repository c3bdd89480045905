"""A DLPack producer, written from dlpack.h, and tensors in the memory of the simulated GPU."""

import ctypes
import functools
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

CPU, CUDA, ROCM = 1, 2, 10
READ_ONLY, IS_COPIED = 1, 2
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Unversioned(ctypes.Structure):
    _fields_ = [("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter)]


class Versioned(ctypes.Structure):
    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    ]


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
lent = {}
"""Each managed tensor that has not been deleted, by its address, with its producer."""


@Deleter
def delete(address):
    del lent[address]


class Producer:
    """Lends the memory at `address`. With no `major`, it knows only DLPack from before 1.0."""

    def __init__(self, address, shape, dtype, *, device=CPU, strides=None, byte_offset=0, flags=0, major=1):
        dtype = np.dtype(dtype)
        self.flags, self.major = flags, major
        self.lists = [None if items is None else (c_int64 * len(items))(*items) for items in (shape, strides)]
        code, bits = "iuf".index(dtype.kind), 8 * dtype.itemsize
        self.tensor = DLTensor(address, device, 0, len(shape), code, bits, 1, *self.lists, byte_offset)

    def loans(self):
        return sum(producer is self for _, producer in lent.values())

    def __dlpack_device__(self):
        return self.tensor.device_type, 0

    def __dlpack__(self, *, stream=None, **newer):
        if self.major is None and newer:
            raise TypeError("unexpected keyword")
        if self.major is None:
            managed, name = Unversioned(self.tensor, None, delete), b"dltensor"
        else:
            managed, name = Versioned(self.major, 0, None, delete, self.flags, self.tensor), b"dltensor_versioned"
        lent[ctypes.addressof(managed)] = managed, self
        return new_capsule(ctypes.addressof(managed), name, None)


@functools.cache
def _driver():
    driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert driver.cuInit(0) == 0 and driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    return driver, context


def cuda(name, *arguments):
    driver, context = _driver()
    assert driver.cuCtxSetCurrent(context) == 0
    assert getattr(driver, name)(*arguments) == 0, name


class GpuTensor(Producer):
    def __init__(self, values):
        self.like, self.address = np.ascontiguousarray(values), c_uint64()
        cuda("cuMemAlloc_v2", byref(self.address), c_size_t(self.like.nbytes))
        cuda("cuMemcpyHtoD_v2", self.address, c_void_p(self.like.ctypes.data), c_size_t(self.like.nbytes))
        # A copy from pageable memory may return before it has landed.
        cuda("cuStreamSynchronize", None)
        super().__init__(self.address.value, self.like.shape, self.like.dtype, device=CUDA)

    def numpy(self):
        values = np.empty_like(self.like)
        cuda("cuMemcpyDtoH_v2", c_void_p(values.ctypes.data), self.address, c_size_t(values.nbytes))
        return values
