"""A TOSA graph that several files of tests run."""

from tosa_builder import Block

ONE = ("int32", [1])


def counting_loop():
    """Counts its input down to 0, and adds each count to the variable `total`, which it gives."""
    condition, body, main = Block("condition"), Block("body"), Block()
    zero = condition.constant([0], "int32")
    condition.giving(condition.op("GREATER", [condition.input(*ONE), zero], ("bool", [1])))
    count, total = body.input(*ONE), body.variable("total", [100], "int32")
    added = body.op("ADD", [body.op("VARIABLE_READ", [total], ONE), count], ONE)
    body.op("VARIABLE_WRITE", [added], total)
    body.giving(body.op("SUB", [count, body.constant([1], "int32")], ONE))
    total = main.variable("total", [100], "int32")
    main.op("WHILE_LOOP", [main.input(*ONE)], ONE, "condition", "body")
    return main.giving(main.op("VARIABLE_READ", [total], ONE)), condition, body
