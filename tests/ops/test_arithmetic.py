import numpy as np
import pytest

import cuops
from cuops import ops
from cuops.kernels import ContiguousMapKernel, StridedMapKernel
from tests.values import assert_same

A = np.array([[7, -8, 9], [1, 2, -3]], "f4")
B = np.array([2, 4, -2], "f4")


@pytest.mark.parametrize(
    ("op_class", "options", "second", "expected"),
    [
        (ops.AddFwdOp, {}, "other", A + B),
        (ops.AddFwdOp, {"alpha": 0.5}, "other", A + B / 2),
        (ops.SubFwdOp, {}, "other", A - B),
        (ops.SubFwdOp, {"alpha": np.float64(3)}, "other", A - 3 * B),
        (ops.MulFwdOp, {}, "other", A * B),
        (ops.DivFwdOp, {}, "other", A / B),
        (ops.DivFwdOp, {"rounding_mode": "trunc"}, "other", np.trunc(A / B)),
        (ops.DivFwdOp, {"rounding_mode": "floor"}, "other", A // B),
        (ops.RemainderFwdOp, {}, "other", A % B),
        (ops.FloorDivideFwdOp, {}, "other", A // B),
        (ops.LerpFwdOp, {}, "end", (A + B) / 2),
        (ops.LerpFwdOp, {"weight": np.float64(0.75)}, "end", (A + 3 * B) / 4),
        (ops.MaximumFwdOp, {}, "other", np.maximum(A, B)),
        (ops.MinimumFwdOp, {}, "other", np.minimum(A, B)),
    ],
)
def test_binary_op(device, op_class, options, second, expected):
    op = op_class((2, 3), (3,), np.float32, **options)
    assert (op.out_shape, op.N_total, type(op.kernel)) == ((2, 3), 6, StridedMapKernel)
    assert_same(device.call(op, A, B), expected)
    out = device.empty((2, 3), "f4")
    assert op.forward(input=device.array(A), out=out, **{second: device.array(B)}) is out
    assert_same(device.host(out), expected)


def test_pow_op(device):
    op = ops.PowFwdOp((2, 3), (3,), "int32")
    result = device.call(op, input=A.astype("i4"), exponent=np.array([2, 1, 3], "i4"))
    assert result.tolist() == [[49, -8, 729], [1, 2, -27]]


def test_lerp_tensor_op(device):
    op = ops.LerpTensorFwdOp(input=(2, 3), end=(3,), weight=(2, 1), dtype="f4")
    weight = np.array([[0.25], [1]], "f4")
    assert_same(device.call(op, A, B, weight), A + weight * (B - A))
    assert op.kernel.bytes_moved == 4 * (6 + 3 + 2 + 6)


def test_an_op_takes_any_layout(device):
    op = ops.AddFwdOp((3, 2), (3, 2), "f4")
    a = device.array(A)
    assert_same(device.host(op(a.T, a[::-1].T)), (A + A[::-1]).T)


def test_an_empty_op(device):
    op = ops.AddFwdOp((0, 3), (3,), "f4")
    assert (op.out_shape, op.N_total, op.kernel) == ((0, 3), 0, None)
    assert device.call(op, A[:0], B).shape == (0, 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: ops.AddFwdOp((2,), (3,), "f4"),
            r"AddFwdOp: shapes do not broadcast together: input \(2,\), other \(3,\)",
        ),
        (lambda: ops.AddFwdOp((-2,), (1,), "f4"), "AddFwdOp: a_shape has a negative extent"),
        (lambda: ops.AddFwdOp((2,), (2,), "U3"), "AddFwdOp: dtype has the unsupported dtype"),
        (lambda: ops.AddFwdOp((2,), (2,), None), "AddFwdOp: dtype must be a dtype, not None"),
        (lambda: ops.SubFwdOp((2,), (2,), bool), "SubFwdOp: not defined for input of bool"),
        (lambda: ops.AddFwdOp((2,), (2,), "i4", alpha=0.5), "AddFwdOp: alpha cannot be a Python float"),
        (lambda: ops.AddFwdOp((2,), (2,), "u1", alpha=-1), "^AddFwdOp: alpha is -1, which is out of range"),
        (lambda: ops.LerpFwdOp((2,), (2,), "f4", weight="half"), "LerpFwdOp: weight must be"),
        (lambda: ops.LerpFwdOp((2,), (2,), "f4", weight=np.ones(2)), "weight must be a number, not an array"),
        (lambda: ops.DivFwdOp((2,), (2,), "f4", rounding_mode="up"), "DivFwdOp: rounding_mode must be"),
        (lambda: ops.MulFwdOp((2,), (2,), "f4", kernel_map={"fast": StridedMapKernel}), "unknown role 'fast'"),
        (lambda: ops.MulFwdOp((2,), (2,), "f4", kernel_map={"tiled": int}), "must be a subclass of MapKernel"),
    ],
)
def test_bad_construction(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_other_arrays_are_refused_even_after_a_good_call(device):
    op = ops.AddFwdOp((2, 3), (3,), "f4")
    device.call(op, A, B)
    with pytest.raises(ValueError, match=r"AddFwdOp: other has shape \(2, 3\), but the op was built for \(3,\)"):
        device.call(op, A, A)
    with pytest.raises(ValueError, match="AddFwdOp: input has dtype float64, but the op was built for float32"):
        device.call(op, A.astype("f8"), B)


def test_kernel_map_replaces_one_role(device):
    class Narrow(ContiguousMapKernel):
        def default_config(self, device):
            return {**super().default_config(device), "line_width": 1}

    op = ops.AddFwdOp((2, 3), (2, 3), "f4", kernel_map={"contiguous": Narrow})
    assert type(op.kernel) is Narrow
    assert op.default_kernel_map["contiguous"] is ContiguousMapKernel
    assert op.kernel_map == {**op.default_kernel_map, "contiguous": Narrow}
    assert cuops.explain(op, device.array(A), device.array(A)).config["line_width"] == 1
    assert_same(device.call(op, A, A), A + A)


def test_a_kernel_that_cannot_run_a_layout_says_so():
    with pytest.raises(ValueError, match="tiled kernel needs an input that is transposed"):
        ops.AddFwdOp((4,), (4,), "f4", kernel_map={"contiguous": cuops.kernels.TiledMapKernel})
