"""Borrowing other libraries' memory, and lending ours."""

import array
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest

import persica
from producers import IS_COPIED, READ_ONLY, ROCM, Producer


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(8),
        lambda: array.array("i", [0, 0]),
        lambda: ctypes.c_double(),
        lambda: np.zeros((2, 1, 2), np.float16),
        lambda: np.zeros((), np.int64),
        lambda: np.zeros(1, [("Offset", "i4"), ("b", "f4")]),
    ],
)
def test_a_buffer_is_registered_with_no_copy(job, make):
    tensor = make()
    region = job.register(tensor)
    region.write(b"12345678")
    assert (len(region), region.gpu, bytes(memoryview(tensor))) == (8, None, b"12345678")


@pytest.mark.parametrize("major", [None, 1])
def test_a_dlpack_tensor_is_registered_with_no_copy_and_deleted_once(job, major):
    memory = np.arange(8, dtype=np.int32)
    tensor = Producer(memory.ctypes.data, (2, 1, 3), np.int32, strides=(3, 99, 1), byte_offset=8, major=major)
    with job.register(tensor) as region:
        assert (region.address, region.read(), tensor.loans()) == (memory.ctypes.data + 8, memory[2:].tobytes(), 1)
    assert tensor.loans() == 0


def test_a_tensor_lives_while_any_slice_of_its_region_does(job):
    tensor = np.full(16, 7, np.uint8)
    alive, part = weakref.ref(tensor), job.register(tensor)[4:6]
    del tensor
    gc.collect()
    assert alive() is not None and part.read() == b"\7\7"
    del part
    assert alive() is None


def test_a_registered_bytearray_cannot_move(job):
    data = bytearray(8)
    with job.register(data), pytest.raises(BufferError):
        data.extend(bytes(4096))
    data.extend(bytes(4096))


def test_an_empty_tensor_needs_no_address(job):
    assert job.register(Producer(None, (3, 0), np.int32)).read() == b""


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros((2, 3)).T, "not contiguous"),
        (b"constant", "not writable"),
        (np.frombuffer(bytes(8)), "not writable"),
        (np.array([None, 1]), "Python objects"),
        (np.zeros(1, "datetime64[s]"), "cannot borrow the buffer"),
        ([1, 2], "a list is not a tensor"),
    ],
)
def test_an_unfit_buffer_is_refused(job, tensor, words):
    with pytest.raises(persica.Error, match=words):
        job.register(tensor)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strides": (1, 2)}, "not contiguous"),
        ({"flags": READ_ONLY}, "not writable"),
        ({"flags": IS_COPIED}, "gave a copy"),
        ({"device": ROCM}, "device type 10"),
        ({"major": 2}, "DLPack 2"),
        ({"shape": (-2, 2)}, "shape"),
        ({"shape": (2**40, 2**40)}, "shape"),
        ({"address": None}, "no memory"),
    ],
)
def test_an_unfit_dlpack_tensor_is_refused_and_given_back(job, options, words):
    memory = np.zeros(4)
    tensor = Producer(**{"address": memory.ctypes.data, "shape": (2, 2), "dtype": float} | options)
    with pytest.raises(persica.Error, match=words):
        job.register(tensor)
    assert tensor.loans() == 0


def test_a_read_only_region_can_only_be_read(job):
    constant, target, queue = job.register(b"constant", read_only=True), job.alloc(8), job.queue()
    handle = job.attach(constant.handle())
    queue.get([(target, handle)])
    queue.flush()
    assert target.read() == b"constant"
    assert memoryview(constant).readonly and not np.from_dlpack(constant).flags.writeable
    for write in [lambda: queue.put([(target, handle)]), lambda: constant.write(b"x")]:
        with pytest.raises(persica.Error, match="read-only"):
            write()


@pytest.mark.parametrize("view", [np.from_dlpack, lambda region: np.frombuffer(region, np.uint8)])
def test_a_view_shares_a_region_and_keeps_it_from_being_freed(job, view):
    region, queue = job.alloc(16), job.queue()
    handle, values = job.attach(region.handle()), view(region[4:8])
    values[:] = 9
    assert region[3:9].read() == b"\0\t\t\t\t\0"
    region.close()
    assert values.tolist() == [9] * 4
    with pytest.raises(persica.Error, match="closed"):
        region.read()
    del values
    with pytest.raises(persica.Error, match="stale"):
        queue.put([(job.alloc(16), handle)])
        queue.flush()


def test_the_object_of_a_regions_buffer_lends_it_again(job):
    assert bytes(pickle.PickleBuffer(job.register(bytearray(b"0123"))[1:]).raw()) == b"123"


def test_a_capsule_that_nobody_takes_lets_its_region_go(job):
    tensor = np.zeros(4)
    alive, capsule = weakref.ref(tensor), job.register(tensor).__dlpack__()
    del tensor
    assert alive() is not None
    del capsule
    assert alive() is None


def test_slices_count_bytes_and_stay_inside(job):
    region = job.register(bytearray(b"0123456789"))
    assert region[2:][:-3][1:].read() == b"3456"
    region[1:].write(region[:9])
    assert region.read() == b"0012345678"
    for sliced in [region, job.attach(region.handle())]:
        for key in [slice(11), slice(-11, None), slice(5, 4), slice(None, None, 2), 3]:
            with pytest.raises(persica.Error):
                sliced[key]
    with pytest.raises(persica.Error, match="at most 2 bytes"):
        region[:2].write(b"abc")
    with pytest.raises(persica.Error, match="whole region"):
        region[:2].handle()
