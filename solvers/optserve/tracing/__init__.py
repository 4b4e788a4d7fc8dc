"""A compiled proximal Newton method that proves its own answers, for many fits that are each quick.

`solve` spends about a millisecond in the interpreter, which is far more than one point of a path or one small
group needs. Whatever the kernel cannot prove is left to the driver.
"""
