from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxml._kernel import (
    Variable,
    as_bits,
    for_bits,
    for_vectors,
    kernel,
    loop,
    repeat_while,
    vectorised,
    when,
)
from jaxml._numerics import round_up
from jaxml._runtime import capacity


@pytest.fixture(autouse=True)
def _wide():
    with jax.enable_x64(True):
        yield


def test_reads_and_writes_happen_in_the_order_written():
    @kernel
    def bubble_sort(values, n):
        swapped = Variable(True, bool)

        @repeat_while(lambda: swapped.value)
        def _():
            swapped.value = False

            @loop(n - 1)
            def _(i):
                a, b = values[i], values[i + 1]

                @when(a > b)
                def _():
                    values[i], values[i + 1], swapped.value = b, a, True

    values = np.random.default_rng(0).permutation(40)
    for n in 0, 1, 25:
        found = jax.jit(bubble_sort)(values, np.int32(n))
        assert_array_equal(found, [*sorted(values[:n]), *values[n:]])


def test_vector_statements_and_bits():
    @kernel
    def list_odd(out, values, n):
        end = Variable(0)

        @for_vectors(n)
        def _(at):
            @for_bits(vectorised(lambda: as_bits(values.block(at) & 1 == 1)))
            def _(i):
                out[end.value] = values[at + i]
                end.value += 1

    values = np.random.default_rng(0).integers(1, 99, 64)
    found = np.asarray(jax.jit(list_odd)(jnp.zeros(64, int), values, np.int32(48)))
    assert_array_equal(found[found > 0], values[:48][values[:48] % 2 == 1])


def test_a_statement_that_is_used_twice_sees_its_variables_change():
    @kernel
    def twice(out, first):
        number = Variable(first)

        def doubled():
            return 2 * number.value

        for i in range(2):
            out[i] = vectorised(doubled)
            number.value += 1

    assert jax.jit(twice)(jnp.zeros(2, int), np.int32(3)).tolist() == [6, 8]


def test_sizes_round_up_to_few_values():
    for steps in 1, 4:
        sizes = np.array([round_up(n, 8, steps) for n in range(1, 4097)])
        assert (np.arange(1, 4097) <= sizes).all() and len(set(sizes)) == 1 + 9 * steps
    assert [capacity(n, 16) for n in (1, 16, 17, 128, 129)] == [16, 16, 128, 128, 256]


PLACES = st.tuples(st.integers(0, 1), st.integers(0, 7))
STATEMENTS = st.recursive(
    st.tuples(st.sampled_from(["set", "add", "swap", "total"]), PLACES, PLACES),
    lambda inner: st.tuples(
        st.sampled_from(["loop", "when"]), PLACES, st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=8,
)


def interpret(statements, buffers, total, loop, when):
    """The same code runs as a kernel and as plain Python. Values choose places and counts."""
    for kind, (number, offset), other in statements:
        own, at = buffers[number], (total.value + offset) & 7

        def body(*_, other=other):
            interpret(other, buffers, total, loop, when)

        if kind == "loop":
            loop(own[at] & 3)(body)
        elif kind == "when":
            when(own[at] & 1 == 1)(body)
        else:
            source, place = buffers[other[0]], (own[at] + other[1]) & 7
            mine, theirs = own[at], source[place]
            if kind == "total":
                total.value = (total.value + theirs) & 255
            else:
                own[at] = (mine + theirs) & 255 if kind == "add" else theirs
            if kind == "swap":
                source[place] = mine


@settings(max_examples=20)
@given(st.lists(STATEMENTS, min_size=2, max_size=4), st.integers(0, 99))
def test_random_kernels_agree_with_plain_python(statements, seed):
    @kernel
    def run(buffers, first):
        total = Variable(first)
        interpret(statements, buffers, total, loop, when)
        loop(8)(lambda i: [own.add(i, total.value) for own in buffers])

    start = np.random.default_rng(seed).integers(256, size=(2, 8), dtype=np.int32)
    expected, total = start.tolist(), SimpleNamespace(value=seed)
    interpret(
        statements,
        expected,
        total,
        lambda n: lambda body: [body(i) for i in range(n)],
        lambda condition: lambda body: condition and body(),
    )
    assert_array_equal(jax.jit(run)(list(start), np.int32(seed)), np.add(expected, total.value))
