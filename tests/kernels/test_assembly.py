"""The machine code of the tiles, for CPUs that need not be this one."""

import re

import pytest
from llvmlite import binding, ir

from fastpca.kernels.compiler.features import set_features
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT8, INT16
from fastpca.kernels.tiles.generator import Walk, emit_sums, widest
from fastpca.kernels.tiles.instruction_sets import describe

X86 = "x86_64-unknown-linux-gnu"
ARM = "aarch64-unknown-linux-gnu"


def tile_assembly(triple, features, kind, cpu="generic", fetches=False):
    """The widest tile, optimised. Only the function is given the features, as in a kernel."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = describe(triple, features)
    module = ir.Module()
    module.triple = triple
    pointer = ir.IntType(8).as_pointer()
    shape = ir.FunctionType(ir.VoidType(), [pointer] * 3 + [ir.IntType(64)] * len(Walk._fields))
    function = ir.Function(module, shape, "tile")
    set_features(function, features)
    builder = ir.IRBuilder(function.append_basic_block())
    left, right, out, *walk = function.args
    tile = widest(kind, target), (left, right), Walk(*walk)
    for row in emit_sums(builder, target, kind, *tile, coming=(out, walk[1]) if fetches else None):
        for sums in row:
            builder.store(sums, builder.bitcast(out, sums.type.as_pointer()))
            out = builder.gep(out, [ir.IntType(64)(64)])
    builder.ret_void()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, opt=3)
    module.data_layout = str(machine.target_data)
    compiled = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(compiled, passes)
    return machine.emit_assembly(compiled)


def inner_loops(assembly, instruction):
    """The lines of each block that jumps back to its own start, and has this instruction."""
    blocks = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t.*\1\n)", assembly, re.MULTILINE)
    loops = [body for _, body in blocks if f"\t{instruction}" in body]
    return [[line.strip() for line in body.splitlines()] for body in loops]


@pytest.mark.parametrize(
    ("features", "kind", "instruction", "count"),
    [
        ("+avx512f,+avx512bw,+avx512vnni", INT8, "vpdpbusd", 24),
        ("+avx512f,+avx512bw,+avx512vnni", INT16, "vpdpwssd", 24),
        ("+avx512f,+avx512bw", INT16, "vpmaddwd", 24),
        ("+avx512f,+avx512bw", FLOAT64, "vfmadd", 24),
        ("+avx2,+fma,+avxvnni", INT8, "vpdpbusd", 12),
        ("+avx2,+fma", INT16, "vpmaddwd", 8),
        ("+avx2,+fma", FLOAT32, "vfmadd", 12),
    ],
)
def test_x86_gets_one_vector_instruction_for_each_sum(features, kind, instruction, count):
    assert tile_assembly(X86, features, kind).count(f"\t{instruction}") == count


@pytest.mark.parametrize(
    ("cpu", "features", "count"),
    [
        ("znver4", "+avx512f,+avx512bw", 24),
        ("skylake-avx512", "+avx512f,+avx512bw", 24),
        ("znver3", "+avx2,+fma", 12),
        ("haswell", "+avx2,+fma", 12),
    ],
)
def test_a_tile_that_prefetches_is_not_unrolled_and_spills_no_sums(cpu, features, count):
    (loop,) = inner_loops(tile_assembly(X86, features, FLOAT64, cpu, fetches=True), "vfmadd")
    assert len([line for line in loop if line.startswith("vfmadd")]) == count
    assert len([line for line in loop if line.startswith("prefetch")]) == 1
    assert [line for line in loop if "mm" in line and "%rsp" in line] == []


@pytest.mark.parametrize("fetches", [False, True])
@pytest.mark.parametrize("cpu", ["generic", "neoverse-n1", "neoverse-v2", "apple-m1"])
@pytest.mark.parametrize(
    ("features", "kind", "instruction", "count"),
    [
        ("+dotprod", INT8, "sdot", 24),
        ("+dotprod", INT16, "smlal", 48),
        ("+neon", INT16, "smlal", 48),
        ("+neon", FLOAT32, "fmla", 24),
        ("+neon", FLOAT64, "fmla", 24),
    ],
)
def test_arms_inner_loop_keeps_24_registers_of_sums_and_spills_none(
    cpu, features, kind, instruction, count, fetches
):
    (loop,) = inner_loops(tile_assembly(ARM, features, kind, cpu, fetches), instruction)
    products = [line for line in loop if line.startswith(instruction)]
    assert len(products) == count
    assert len({re.search(r"v\d+", line)[0] for line in products}) == 24
    # Memory is touched only to load four words of the left operand and three pairs of the right.
    assert [line[:2] for line in loop if line.startswith(("ld", "st"))] == ["ld"] * 7
    # The rest step the addresses and branch. None shuffles or copies a vector.
    others = [line for line in loop if line not in products]
    assert len(others) <= 18 + 2 * fetches
    assert [line for line in others if re.search(r"\bv\d", line) and line[:2] != "ld"] == []
