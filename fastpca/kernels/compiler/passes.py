"""Numba's compiler, without the work that kernels do not need.

Numba optimises every function three times and turns it into machine code, even one that is only
ever inlined. Here a helper stays as plain LLVM IR. It is linked into each kernel that calls it, and
the whole is then optimised once. The rounds that are left out serve to remove reference counts,
which kernels do not have.
"""

import inspect
from collections.abc import Mapping, Sequence

from llvmlite.binding import ModuleRef
from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher

from fastpca.kernels.compiler.features import LOWERING


class _KernelLibrary(codegen.JITCodeLibrary):
    """A kernel's IR and, once Numba has finalised it, its machine code."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """A helper's IR. Finalising it only links in the helpers that it calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):
    library_class = _KernelLibrary

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        needless = [typed_passes.NopythonRewrites]  # of expressions on arrays and records
        if not any(map(inspect.iscode, state.func_id.code.co_consts)):  # no inner function
            needless.append(untyped_passes.InlineClosureLikes)
        (manager,) = super().define_pipelines()
        manager.passes = [
            (LOWERING if step is typed_passes.NativeLowering else step, title)
            for step, title in manager.passes
            if step not in needless
        ]
        manager.finalize()
        return [manager]


class HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary

    def define_pipelines(self) -> list[PassManager]:
        self.state.flags.no_compile = True  # to machine code
        return super().define_pipelines()


class Helper(CPUDispatcher):
    """A function that only kernels and other helpers can call."""

    def get_call_template(
        self, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> tuple[object, ...]:
        # Numba would compile anew for each constant argument. LLVM sees those once it inlines.
        return tuple(super().get_call_template(tuple(map(types.unliteral, arguments)), keywords))

    def add_overload(self, compiled: compiler.CompileResult) -> None:
        # Numba looks a callee's IR up by its entry point. A helper has none, so it gets a token.
        token = object()
        self.targetctx.insert_user_function(token, compiled.fndesc, [compiled.library])
        self.overloads[tuple(compiled.signature.args)] = compiled._replace(entry_point=token)

    def __call__(self, *arguments: object) -> None:
        raise TypeError(f"{self.py_func.__name__} is a helper, which only a kernel can call.")
