""".npy files, in and out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

DTYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
]
VALUES = np.arange(24).reshape(2, 3, 4) * 5 - 7


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_in_fortran_order_and_big_endian(cli, dtype):
    values = VALUES.astype(dtype)
    stored = np.asfortranarray(values.astype(values.dtype.newbyteorder(">")))
    result, _ = cli.output(cli.echo(dtype, values.shape), "-i", cli.save("x.npy", stored))
    assert_array_equal(result, values, strict=True)


@pytest.mark.parametrize(("version", "shape"), [(1, ()), (2, (5,)), (3, (0, 2))])
def test_every_version_is_told_by_its_bytes(cli, version, shape):
    values = np.full(shape, 1.5, np.float32)
    with (cli.folder / "x.jpg").open("wb") as file:
        np.lib.format.write_array(file, values, (version, 0))
    assert_array_equal(
        cli.output(cli.echo("float32", shape), "-i", "x.jpg")[0], values, strict=True
    )


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.float64([0.1, -1e30, np.nan, np.inf]), "float32"),
        (np.int64([-(2**31), 2**31 - 1]), "int32"),
        (np.uint64([2**63 - 1, 2**53 + 1]), "int64"),
        (np.uint8([0, 255]), "float32"),
        (np.int32([0, 1]), "bool"),
        (np.arange(2**16, dtype=np.uint16).view(np.float16), "float32"),
        (np.random.default_rng(0).integers(0, 0x477FF000, 9999, np.uint32).view("f4"), "float16"),
        (np.float32([-2049, 2051, 2**-25, 3 * 2**-25, 65519]), "float16"),
    ],
)
def test_conversions_are_made_and_said(cli, values, dtype):
    result, printed = cli.output(cli.echo(dtype, values.shape), "-i", cli.save("x.npy", values))
    with np.errstate(invalid="ignore"):
        assert_array_equal(result, values.astype(dtype), strict=True)
    assert f"converted to {dtype}" in printed


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.float64([1e39]), "float32"),
        (np.float32([1]), "uint8"),
        (np.int64([2**31]), "int32"),
        (np.int8([-1]), "uint64"),
        (np.int32([2**24 + 1]), "float32"),
        (np.int32([2]), "bool"),
    ],
)
def test_lossy_conversions_are_refused(cli, values, dtype):
    message = cli.error("run", cli.echo(dtype, [1]), "-i", cli.save("x.npy", values))
    assert message.startswith(f"ferrule: x.npy: the array is {values.dtype}")
    assert f"input 'x' takes {dtype}" in message


def test_only_a_missing_batch_axis_is_forgiven(cli):
    model = cli.echo("int64", [1, 2, 3, 4])
    result, printed = cli.output(model, "-i", cli.save("x.npy", VALUES))
    assert_array_equal(result, VALUES[None])
    assert "batch axis added" in printed
    message = cli.error("run", model, "-i", cli.save("x.npy", VALUES.T[None]))
    assert "x.npy" in message
    assert "'x'" in message


@pytest.mark.parametrize(
    ("declared", "given", "hint"),
    [
        ([1, 5, 7, 3], [1, 3, 5, 7], "takes channels last, and this has them first"),
        (["n", 3, "h", "w"], [1, 5, 7, 3], "takes channels first, and this has them last"),
        ([1, 3, 5, 7], [5, 7, 3], "takes channels first, and this has them last"),
    ],
)
def test_channels_in_the_wrong_place_are_pointed_out(cli, declared, given, hint):
    values = cli.save("x.npy", np.zeros(given, np.float32))
    assert hint in cli.error("run", cli.echo("float32", declared), "-i", values)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:9], "cut short"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:-1], "192 bytes, but only 191"),
        (lambda data: data.replace(b"<i8", b"<c8"), "'<c8'"),
        (lambda data: data.replace(b"'<i8'", b"[('a'"), "records"),
        (lambda data: data.replace(b"shape", b"shade"), "no shape"),
        (lambda data: data.replace(b"(2, 3", b"(2,-3"), "not numbers"),
        (lambda data: data.replace(b"4), }" + b" " * 19, b"9" * 20 + b"), }"), "too large"),
        (lambda data: data[:6] + b"\4" + data[7:], "version 4"),
        (lambda data: b"PK\3\4" + data, ".npz"),
        (lambda data: data[1:], "not a .npy, JPEG, PNG, WAV or text file"),
    ],
)
def test_damaged_files(cli, damage, message):
    path = cli.folder / cli.save("x.npy", VALUES)
    path.write_bytes(damage(path.read_bytes()))
    printed = cli.error("run", cli.echo("int64", VALUES.shape), "-i", "x.npy")
    assert printed.startswith("ferrule: x.npy: ")
    assert message in printed
