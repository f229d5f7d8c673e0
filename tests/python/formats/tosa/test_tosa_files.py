"""Reading .tosa files that are written here, with results from arithmetic."""

import numpy as np
import pytest

import ferrule
from tosa_builder import DOUBLE_ROUND, IGNORE, PROPAGATE, SINGLE_ROUND, Block, file_of
from tosa_samples import ONE, counting_loop


def run(backends, blocks, *inputs):
    return list(ferrule.load(file_of(*blocks), backends=backends).run(inputs).values())


def rescaled(values, multiplier, shift, rounding):
    values, shift = values.astype(np.int64), np.asarray(shift)
    extra = np.where(values >= 0, 2**30, -(2**30)) * (shift > 31) * (rounding == DOUBLE_ROUND)
    return (values * multiplier + 2 ** (shift - 1) + extra) >> shift


def convolution(block, weights, bias, shape=(1, 9, 9, 8), stride=1):
    operands = [block.input("int8", shape), block.constant(weights, "int8")]
    operands += [block.constant(bias, "int32"), *(block.constant([z], "int8") for z in (-3, 0))]
    output = ("int32", [*shape[:3], len(bias)])
    return block.op("CONV2D", operands, output, [0] * 4, [stride] * 2, [1, 1], False, 5)


@pytest.mark.parametrize("rounding", [SINGLE_ROUND, DOUBLE_ROUND])
def test_a_rescale_folds_into_a_convolution_and_keeps_its_rounding(backends, rounding):
    random = np.random.default_rng(0)
    x = random.integers(-16, 16, (1, 9, 9, 8), np.int8)
    weights, bias = random.integers(-4, 4, (6, 1, 1, 8)), random.integers(-99, 99, 6)
    multipliers, shifts = random.integers(2**30, 2**31, 6), [32, 33, 32, 34, 31, 33]
    block = Block()
    sums = convolution(block, weights, bias)
    zero_points = [(0, "int32"), (7, "int8")]
    y = block.rescale(sums, ("int8", [1, 9, 9, 6]), multipliers, shifts, zero_points, rounding)

    network = ferrule.load(file_of(block.giving(y)), backends, options={"rounding": "float"})
    exact = (x.astype(int) + 3) @ weights[:, 0, 0].T + bias
    expected = np.clip(rescaled(exact, multipliers, shifts, rounding) + 7, -128, 127)
    np.testing.assert_array_equal(network.run([x])[y], expected)
    assert [layer["op"] for layer in network.explain()["layers"]].count("rescale") == 0


@pytest.mark.parametrize("shifts", [(10, 33), (11, 31), (10, 30), (12, 33)])
@pytest.mark.parametrize("rounding", [SINGLE_ROUND, DOUBLE_ROUND])
def test_a_sum_of_rescales_gives_the_same_whether_or_not_it_folds(backends, shifts, rounding):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 4096), np.int8)
    block, wide, plain = Block(), ("int32", [4096]), [(0, "int32")] * 2
    left = block.rescale(block.input("int8", [4096]), wide, [2**30], [11], [(5, "int8"), plain[0]])
    right = block.input("int8", [4096])
    right = block.rescale(right, wide, [2**30], shifts[:1], [(-9, "int8"), plain[0]])
    right = block.rescale(right, wide, [1234567891], shifts[1:], plain, rounding)
    difference = block.op("SUB", [left, right], wide)
    y = block.rescale(difference, ("int8", [4096]), [1987654321], [51], [plain[0], (3, "int8")])

    term = rescaled((b.astype(int) + 9) << 30 - shifts[0], 1234567891, shifts[1], rounding)
    expected = rescaled(((a.astype(int) - 5) << 19) - term, 1987654321, 51, DOUBLE_ROUND) + 3
    np.testing.assert_array_equal(
        run(backends, [block.giving(y)], a, b)[0], expected.clip(-128, 127)
    )


def test_leading_zeros_next_to_every_power_of_two(backends):
    x = np.array([2**bit + step for bit in range(32) for step in (-1, 0, 1)], np.uint32)
    block = Block()
    y = block.op("CLZ", [block.input("int32", x.shape)], ("int32", x.shape))
    [zeros] = run(backends, [block.giving(y)], x.view(np.int32))
    assert zeros.tolist() == [32 - int(value).bit_length() for value in x]


@pytest.mark.parametrize(("mode", "function"), [(PROPAGATE, np.maximum), (IGNORE, np.fmax)])
def test_nan_is_kept_or_ignored_as_the_operator_says(backends, mode, function):
    x = np.array([[1, np.nan], [np.nan, -np.inf], [np.nan, np.nan], [2, 3]], np.float32)
    block = Block()
    a, b = block.input("float32", x.shape), block.input("float32", x.shape)
    pairs = block.op("MAXIMUM", [a, b], ("float32", x.shape), mode)
    rows = block.op("REDUCE_MAX", [a], ("float32", [4, 1]), 1, mode)
    results = run(backends, [block.giving(pairs, rows)], x, x[:, ::-1])
    np.testing.assert_array_equal(results[0], function(x, x[:, ::-1]))
    np.testing.assert_array_equal(results[1], function.reduce(x, 1, keepdims=True))


def test_a_variable_is_written_in_a_loop_and_lasts_until_a_reset(backends):
    network = ferrule.load(file_of(*counting_loop()), backends=backends)

    def total_after(count):
        return next(iter(network.run([np.array([count], np.int32)]).values())).item()

    assert [total_after(4), total_after(0), total_after(2)] == [110, 110, 113]
    network.reset()
    assert total_after(1) == 101


def test_a_condition_whose_count_would_overflow_is_refused():
    main, _, body = counting_loop()
    condition = Block("condition")
    count = condition.input(*ONE)
    condition.giving(condition.op("GREATER", [count, count], ("bool", [2**30] * 3)))
    with pytest.raises(ferrule.Error) as caught:
        ferrule.load(file_of(main, condition, body))
    assert caught.value.code == "limit"


def test_a_declaration_gives_no_value():
    main = Block()
    declared = main.op("VARIABLE", [], ONE)
    with pytest.raises(ferrule.Error, match="nothing gives its input"):
        ferrule.load(file_of(main.giving(main.op("ADD", [main.input(*ONE), declared], ONE))))


def branching(then_graph="then"):
    main, branches = Block(), [Block("then"), Block("else")]
    for block, name in zip(branches, ["ADD", "SUB"], strict=True):
        block.giving(block.op(name, [block.input(*ONE), block.constant([1], "int32")], ONE))
    inputs = [main.input("bool", [1]), main.input(*ONE)]
    return main.giving(main.op("COND_IF", inputs, ONE, then_graph, "else")), *branches


@pytest.mark.parametrize(("condition", "expected"), [(True, 8), (False, 6)])
def test_a_branch_is_chosen(backends, condition, expected):
    assert run(backends, branching(), np.array([condition]), np.array([7], np.int32)) == [expected]


@pytest.mark.parametrize("names", [{"block": "bb0"}, {"region": "region of {}"}, {"region": ""}])
def test_a_graph_is_found_by_its_region_or_its_block(names):
    network = ferrule.load(file_of(*branching(), **names))
    assert [*network.run([np.array([False]), np.array([7], np.int32)]).values()] == [6]


def capturing(in_order):
    """A branch adds a tensor of the main block, which is no argument of it."""
    main, then, otherwise = branching()
    doubled = main.op("ADD", 2 * main.inputs[1:], ONE)
    if in_order:
        main.operators.reverse()
    return main, then.giving(then.op("ADD", [*then.inputs, doubled], ONE)), otherwise


def test_a_body_may_read_the_tensors_around_it(backends):
    assert run(backends, capturing(True), np.array([True]), np.array([7], np.int32)) == [21]


def test_a_loop_may_make_a_tensor_that_a_branch_within_it_reads(backends):
    """Until the first turn there is no such tensor, though every body is passed it."""
    row = ("int32", [3])
    main, condition, body = Block(), Block("condition"), Block("body")
    then, otherwise = Block("then"), Block("else")
    count, _ = condition.input(*ONE), condition.input(*row)
    zero = condition.constant([0], "int32")
    condition.giving(condition.op("GREATER", [count, zero], ("bool", [1])))
    count, x = body.input(*ONE), body.input(*row)
    doubled = body.op("ADD", [x, x], row)
    is_early = body.op("GREATER", [count, body.constant([1], "int32")], ("bool", [1]))
    chosen = body.op("COND_IF", [is_early, x], row, "then", "else")
    body.giving(body.op("SUB", [count, body.constant([1], "int32")], ONE), chosen)
    then.giving(then.op("ADD", [then.input(*row), doubled], row))
    otherwise.giving(otherwise.op("SUB", [otherwise.input(*row), doubled], row))
    results = [main.tensor(*ONE), main.tensor(*row)]
    main.op("WHILE_LOOP", [main.input(*ONE), main.input(*row)], results, "condition", "body")

    blocks = main.giving(results[1]), condition, body, then, otherwise
    for turns, factor in (0, 1), (1, -1), (3, -9):
        [y] = run(backends, blocks, np.int32([turns]), np.int32([1, 2, 3]))
        assert y.tolist() == [factor, 2 * factor, 3 * factor]


def variables_without_values(count, shape):
    block = Block()
    variables = [block.tensor("int8", shape, variable=f"v{index}") for index in range(count)]
    return [block.giving(block.op("IDENTITY", variables[:1], ("int8", shape)))]


def test_a_variable_without_values_starts_as_zeros():
    assert run(["ref"], variables_without_values(2, [3]))[0].tolist() == [0, 0, 0]


def one_operator(name, inputs, output, *attributes):
    block = Block()
    operands = [block.input(*operand) for operand in inputs]
    return [block.giving(block.op(name, operands, output, *attributes))]


def untiled_convolution():
    block = Block()
    return [block.giving(convolution(block, np.ones((1, 1, 1, 8)), [0], (1, 8, 8, 8), stride=2))]


def recursion():
    main, then, otherwise = branching()
    inputs = [then.constant([True], "bool"), *then.inputs]
    return main, then.giving(then.op("COND_IF", inputs, ONE, "then", "else")), otherwise


def cycle():
    block = Block()
    y = block.tensor(*ONE)
    return [block.giving(block.op("ADD", [block.input(*ONE), y], y))]


REFUSED = [
    (one_operator("ADD", [("int8", [2])] * 2, ("int8", [2])), "model", r"\(ADD\).*int8 to int8"),
    (one_operator("ADD", [ONE, ("int32", [1, 1])], ONE), "model", r"\(ADD\).*must have one rank"),
    (one_operator("SUB", [ONE, ONE], ("int32", [2])), "model", r"\(SUB\).*must be 1 but is 2"),
    (untiled_convolution(), "model", r"\(CONV2D\).*must tile the padded input exactly"),
    (one_operator("IDENTITY", [("fp8e4m3", [1])], ONE), "unsupported", "fp8e4m3, of an extension"),
    (one_operator(200, [ONE], ONE), "unsupported", "operator number 200 .* unknown extension"),
    (one_operator("CUSTOM", [ONE], ONE, "blur", "acme", b""), "unsupported", "the operator 'blur'"),
    (branching("missing"), "model", r"\(COND_IF\): there is no graph 'missing'"),
    (recursion(), "limit", "within|nest|deep"),
    (capturing(False), "model", "is read before it is given"),
    (cycle(), "model", "depends on itself"),
    (variables_without_values(3, [2**27]), "limit", "'main_2', variables without values"),
]


@pytest.mark.parametrize(("blocks", "code", "words"), REFUSED, ids=[row[2] for row in REFUSED])
def test_a_refusal_names_the_operator_and_the_rule(blocks, code, words):
    with pytest.raises(ferrule.Error, match=words) as caught:
        ferrule.load(file_of(*blocks))
    assert caught.value.code == code


def test_the_older_format_is_refused_by_its_version():
    with pytest.raises(ferrule.Error, match=r"this is TOSA 0\.80"):
        ferrule.load(file_of(*branching(), version=(0, 80)))


def test_a_damaged_file_is_refused_or_opens():
    whole = file_of(*counting_loop())
    for size in range(0, len(whole) - 8, 7):
        with pytest.raises(ferrule.Error):
            ferrule.load(whole[:size], threads=1)
    refused = 0
    for place in range(len(whole)):
        try:
            ferrule.load(whole[:place] + b"\x7f" + whole[place + 1 :], threads=1)
        except ferrule.Error:
            refused += 1
    assert refused > len(whole) // 4
