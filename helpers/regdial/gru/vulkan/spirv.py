"""The kernels' GLSL as SPIR-V. It ships compiled, so only a changed or new shader needs glslang.

After changing a kernel, run `python -m regdial.gru.vulkan.spirv`.
"""

import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from regdial.errors import UserError

KERNELS = Path(__file__).parent / "kernels"
COMPILED = KERNELS / "compiled"
COOPERATIVE = "_cooperative"  # ends the name of a kernel's twin, which has cooperative.glsl in place of plain.glsl


def _expand_includes(source: str) -> str:
    def included(match: re.Match[str]) -> str:
        return _expand_includes((KERNELS / match[1]).read_text("utf-8"))

    return re.sub(r'#include "(.+)"', included, source)


def sources() -> dict[str, str]:
    """The GLSL of each kernel by its name, with a cooperative twin for each that multiplies matrices."""
    kernels = {path.stem: path.read_text("utf-8") for path in sorted(KERNELS.glob("*.comp"))}
    twins = {
        name + COOPERATIVE: source.replace("plain.glsl", "cooperative.glsl")
        for name, source in kernels.items()
        if "plain.glsl" in source
    }
    return kernels | twins


def digest(source: str) -> str:
    """A hash of the code alone, so that a comment can change without a compiler."""
    without_comments = re.sub("//.*", "", _expand_includes(source))
    code = " ".join(without_comments.split())
    return hashlib.sha256(code.encode()).hexdigest()[:12]


def compile_glsl(source: str) -> bytes:
    glslang = shutil.which("glslangValidator")
    if not glslang:
        raise UserError("a new or changed shader needs a compiler; install glslang-tools (apt) or glslang (conda).")
    source = _expand_includes(source).lstrip()
    target = "vulkan1.2" if "GL_KHR_cooperative_matrix" in source else "vulkan1.1"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shader.comp").write_text(source, "utf-8")
        command = [glslang, "shader.comp", "--target-env", target, "-o", "out.spv"]
        done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise UserError(f"the shader does not compile: {' '.join((done.stderr or done.stdout).split())}")
        return Path(folder, "out.spv").read_bytes()


def spirv(source: str) -> bytes:
    shipped = next(COMPILED.glob(f"*.{digest(source)}.spv"), None)
    return shipped.read_bytes() if shipped else compile_glsl(source)


if __name__ == "__main__":
    built = {COMPILED / f"{name}.{digest(source)}.spv": spirv(source) for name, source in sources().items()}
    for stale in set(COMPILED.glob("*.spv")) - set(built):
        stale.unlink()
    for path, code in built.items():
        path.write_bytes(code)
