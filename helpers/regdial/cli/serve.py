"""`regdial serve`: the dials behind OpenAI's chat API, for any bot or chat program that speaks it."""

import argparse

from regdial.cli.help import MODEL, REGISTER, SERVER, option_group
from regdial.cli.inputs import add_like_options, load_audience
from regdial.cli.options import Commands, add_dial_files
from regdial.errors import notice


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("serve", description="serve OpenAI's chat API, with dials")
    server = option_group(parser, SERVER)
    server.add_argument("--port", metavar="N", type=int, default=8000, help="0 takes a free one (default: 8000)")
    server.add_argument("--host", metavar="H", default="127.0.0.1", help="any but loopback needs REGDIAL_API_KEY")
    model = option_group(parser, MODEL)
    model.add_argument(
        "--model", metavar="M", help="a rewrite run, or a Llama to answer; with --upstream, a model's name there"
    )
    model.add_argument("--upstream", metavar="URL", help="take the answers from an OpenAI-compatible server")
    model.add_argument("--quick", action="store_true", help="rewrite by safe edits only, which take no time")
    add_like_options(parser)
    add_dial_files(option_group(parser, REGISTER))
    parser.set_defaults(handler=_serve)


def _serve(args: argparse.Namespace) -> None:
    from regdial.dials.annotator import Annotator
    from regdial.llama.finding import find_llama
    from regdial.rewriting.fluent import Fluent
    from regdial.rewriting.loading import download_rewriter, is_adapter, load_rewriter
    from regdial.rewriting.upstream import Upstream
    from regdial.server.answering import Local, Relayed, Restyler
    from regdial.server.app import application, listen, server_of

    annotator = Annotator.shipped().with_dials(args.dial)
    audience = load_audience(args, annotator)
    listener, key = listen(args.host, args.port)
    with listener:
        adapter = args.model if args.model and not args.upstream and is_adapter(args.model) else None
        restyler = Restyler(lambda: load_rewriter(None if args.quick else adapter, args.quick), annotator, audience)
        if args.upstream:
            app = application(Relayed(Upstream(args.upstream, args.model), restyler), key)
        else:
            folder = find_llama(args.model) if args.model and not adapter else adapter
            app = application(Local(Fluent.load(folder), restyler), key)
        if not args.quick:
            download_rewriter(adapter)
        host = f"[{args.host}]" if ":" in args.host else args.host
        notice(f"Serving at http://{host}:{listener.getsockname()[1]}/v1 until Ctrl+C.")
        server_of(app).run([listener])
