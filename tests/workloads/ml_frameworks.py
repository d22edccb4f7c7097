"""Calls into the real JAX, PyTorch or TensorFlow, on the CPU.

After `prepare`, each call of `cold` compiles again, and `warm` compiles only for a new size.
"""

import itertools

sizes = itertools.count(8)
compiled = ones = None


def prepare(framework):
    global compiled, ones
    if framework == "jax":
        import jax
        import numpy

        jitted = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum())
        compiled, ones = lambda x: jitted(x).block_until_ready(), numpy.ones
    elif framework == "torch":
        import torch

        torch._dynamo.config.recompile_limit = 1_000
        compiled = torch.compile(forward, backend="aot_eager", dynamic=False)
        ones = torch.ones
    else:
        import tensorflow as tf

        compiled = tf.function(lambda x: tf.add_n([tf.tanh(x @ x) for _ in range(20)]))
        ones = tf.ones
    compiled(ones((7, 7)))


def forward(x):
    return (x @ x).tanh().sum()


def cold():
    compiled(ones((next(sizes),) * 2))


def warm(size):
    compiled(ones((size, size)))


def queued(x):
    """Multiplies matrices. JAX returns before it has computed the result."""
    return x @ x @ x
