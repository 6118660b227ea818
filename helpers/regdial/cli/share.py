"""`regdial publish` and `regdial gguf`: a model for the Hub, or for llama.cpp."""

import argparse
import shlex
from pathlib import Path

from regdial.cli.help import MODEL, OUTPUT, REGISTER, option_group
from regdial.cli.options import Commands
from regdial.dials.register import PRESETS
from regdial.errors import UserError, printable


def add_commands(commands: Commands) -> None:
    publish = commands.add_parser("publish", description="upload an exported model to the Hugging Face Hub")
    publish.add_argument("repo", metavar="OWNER/NAME", help="made if it is missing; the token is read from HF_TOKEN")
    about = "a run's folder or an export"
    option_group(publish, MODEL).add_argument("--model", metavar="M", required=True, help=about)
    option_group(publish, OUTPUT).add_argument(
        "--public", action="store_true", help="let everyone see it (default: private)"
    )
    publish.set_defaults(handler=_publish)
    gguf = commands.add_parser("gguf", description="write a model as one file for llama.cpp")
    gguf.add_argument("file", metavar="FILE.gguf", type=Path)
    about = "fluent, a run's folder, an export or a Hub repo (default: the small shipped model)"
    option_group(gguf, MODEL).add_argument("--model", metavar="M", help=about)
    option_group(gguf, OUTPUT).add_argument(
        "--quantise", choices=["q8_0"], help="store the matrices in 8 bits (default: fp32)"
    )
    about = f"also write a Modelfile with which Ollama writes in this register: {', '.join(PRESETS)}"
    option_group(gguf, REGISTER).add_argument("--to", metavar="PRESET", choices=tuple(PRESETS), help=about)
    gguf.set_defaults(handler=_gguf)


def _publish(args: argparse.Namespace) -> None:
    from regdial.llama.finding import find_llama
    from regdial.llama.publishing import publish
    from regdial.runs.folder import Run

    folder = find_llama(args.model)
    if (folder.parent / "run.json").exists() and folder.name == "model":
        run = Run.open(out=folder.parent)
        if not run.done("08"):
            command = shlex.join(["regdial", "run", "--out", str(run.folder), "--only", "08"])
            raise UserError(f"{run.folder} has no export of its model; run `{command}`.")
        folder = run / "export"
    print(f"Published at {publish(folder, args.repo, args.public)}")


def _gguf(args: argparse.Namespace) -> None:
    if args.file.suffix != ".gguf":
        raise UserError(f"{args.file} is no name for a GGUF file; give one that ends in .gguf.")

    from regdial.llama.finding import find_llama
    from regdial.llama.llama_cpp import write_gguf, write_with_modelfile
    from regdial.model_lookup import local_model
    from regdial.rewriting.gguf_prompts import gguf_tuning
    from regdial.rewriting.loading import base_of, is_adapter

    quantise = bool(args.quantise)
    is_shipped_adapter = args.model == "fluent" and not local_model(args.model)
    if is_shipped_adapter or (args.model and is_adapter(args.model)):
        adapter = None if is_shipped_adapter else args.model
        folder = base_of(adapter)
        tuning = gguf_tuning(adapter, args.to or "neutral")
    else:
        folder = find_llama(args.model)
        tuning = None
    if args.to:
        modelfile = write_with_modelfile(folder, args.file, args.to, quantise, tuning)
        print(printable(f"For Ollama: {shlex.join(['ollama', 'create', f'regdial-{args.to}', '-f', str(modelfile)])}"))
    else:
        write_gguf(folder, args.file, quantise, tuning)
    print(printable(f"Wrote {args.file} ({args.file.stat().st_size / 1e6:.1f} MB)."))
