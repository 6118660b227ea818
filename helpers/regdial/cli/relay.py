"""`regdial relay`: one training run over many sessions."""

import argparse
import json
import math
import shlex
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path

from regdial.cli.help import OUTPUT, RELAY, option_group
from regdial.cli.options import Commands, add_json, add_run_options, draft_relay_run, draft_run
from regdial.errors import UserError, notice, printable
from regdial.files import check_replaceable, write_text
from regdial.redaction import redact
from regdial.relay import actions, kaggle, packing, sittings
from regdial.relay.address import open_store
from regdial.relay.ledger import summary
from regdial.relay.page import PAGE_OPENING, status_page
from regdial.relay.platforms import open_platform
from regdial.relay.preflight import check_reach
from regdial.relay.state import Relay, State
from regdial.relay.stores import FREE_HUB_GIGABYTES, FolderStore, Unavailable
from regdial.relay.tick import tick

_Handler = Callable[[Relay, argparse.Namespace], None]


def _seconds(text: str) -> float:
    if not 0 <= float(text) <= math.inf:
        raise ValueError
    return float(text)


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("relay", description="train over many sessions")
    parsers = command.add_subparsers(required=True, metavar="ACTION")

    def add_action(name: str, handler: _Handler, about: str) -> argparse.ArgumentParser:
        parser = parsers.add_parser(name, help=about, description=about)
        about = "a Hub repo (OWNER/NAME) or a folder (./NAME)"
        option_group(parser, RELAY).add_argument("--store", required=True, metavar="S", help=about)
        parser.set_defaults(handler=lambda args: handler(_open(args), args))
        return parser

    start = add_action("start", _start, "begin a run, or resume a halted one")
    add_run_options(start)
    relay = option_group(start, RELAY)
    about = (
        "kaggle-gpu, kaggle-tpu, lightning, colab or local, in order of preference, each with an optional cap on "
        "its hours a week (default: kaggle-gpu; local for a folder)"
    )
    relay.add_argument("--platform", metavar="NAME[=HOURS]", nargs="+", action="extend", default=[], help=about)
    relay.add_argument("--prepare", choices=("here", "kaggle"), default="", help="where to prepare the corpus")
    relay.add_argument("--storage", type=int, metavar="GB", help="your Hub plan's private storage (default: 100)")
    relay.add_argument("--branch", action="store_true", help="train another ending from the plateau checkpoint")

    work = add_action("work", _work, "run one session in the foreground")
    relay = option_group(work, RELAY)
    relay.add_argument("--platform", default="local", metavar="NAME", help="what this machine is (default: local)")
    relay.add_argument("--seconds", type=_seconds, default=0, metavar="N", help="save and release before this long")
    work.add_argument("--session", default="", help=argparse.SUPPRESS)

    tick = add_action("tick", _tick, "dispatch a session if one is needed, and write the status page")
    relay = option_group(tick, RELAY)
    relay.add_argument("--watch", type=_seconds, nargs="?", const=0, metavar="SECONDS", help="repeat until the end")
    output = option_group(tick, OUTPUT)
    about = "the status page to write (default: %(default)s)"
    output.add_argument("--out", type=Path, default="outputs/relay_status.html", metavar="PAGE.html", help=about)

    status = add_action("status", _status, "show where the run stands")
    add_json(status, "as one JSON line")

    add_action("finish", _finish, "begin the decay now, before the budget would")

    fetch = add_action("fetch", _fetch, "download the finished run")
    output = option_group(fetch, OUTPUT)
    output.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: under outputs/)")
    output.add_argument("--ending", type=int, default=0, metavar="N", help="an ending from before a branch, from 1")

    about = "write a notebook that runs on Kaggle or Colab by itself"
    pack = parsers.add_parser("pack", help=about, description=about, conflict_handler="resolve")
    pack.set_defaults(handler=_pack)
    add_run_options(pack)
    relay = option_group(pack, RELAY)
    relay.add_argument("--store", metavar="S", help="a relay's store (default: none; the run goes on from its output)")
    pack.add_argument("notebook", nargs="?", metavar="NN", help="a notebook of the series (default: a relay session)")
    relay.add_argument("--platform", default="kaggle-gpu", metavar="NAME", help="where it will run (%(default)s)")
    output = option_group(pack, OUTPUT)
    output.add_argument("--out", type=Path, metavar="DIR", help="default: outputs/upload; with --store, outputs/packed")


def _open(args: argparse.Namespace) -> Relay:
    gigabytes = getattr(args, "storage", None) or FREE_HUB_GIGABYTES  # only `start` has the option
    return Relay(open_store(args.store, gigabytes))


def _resume(relay: Relay, state: State, args: argparse.Namespace) -> State:
    """Go on with the stored run, unless the options describe another."""
    request = state["request"]
    same_data = not args.data or draft_run(args).request["data"] == request["data"]
    same_options = args.profile in (None, request["profile"]) and args.column in (None, request["column"])
    same_dials = not args.dial or draft_run(args).request.get("dials") == request.get("dials")
    if not (same_data and same_options and same_dials):
        cure = "choose another --store"
        raise UserError(f"{relay.store.name} holds a run of another profile, other data or other dials; {cure}.")
    if args.prepare == "here" and "04" not in state["stages"]:
        raise UserError("this run's corpus is prepared in sessions; `regdial relay work` runs one here.")
    overrides = {}
    for pair in args.set or []:
        key, _, value = pair.partition("=")
        overrides[key] = value
    if args.base:
        overrides["base"] = args.base
    return actions.resume(relay, overrides, args.platform, args.branch)


def _start(relay: Relay, args: argparse.Namespace) -> None:
    if state := actions.stored_run(relay, replacing=bool(args.profile or args.data)):
        state = _resume(relay, state, args)
    elif args.branch:
        raise UserError(f"{relay.store.name} holds no run to branch from; check --store.")
    else:
        state = actions.start(relay, draft_relay_run(args), args.platform, args.prepare)
    if "06" in state["stages"]:
        following = "fetch"
    elif list(state["platforms"]) == ["local"]:
        following = "work"
    else:
        following = "tick --watch"
    print(f"The run is in {relay.store.name}. Next: regdial relay {following} --store {shlex.quote(args.store)}")


def _work(relay: Relay, args: argparse.Namespace) -> None:
    from regdial.relay.session import work

    try:
        work(relay, open_platform(args.platform), args.session, args.seconds)
    except UserError:
        raise
    except Exception:  # an OSError too, of which `main` would keep one line; the log may be all that is left
        notice(redact(traceback.format_exc().rstrip()))
        raise SystemExit(1) from None


def _tick(relay: Relay, args: argparse.Namespace) -> None:
    check_replaceable(args.out, PAGE_OPENING, "give --out a new file's name")
    watching = args.watch is not None
    usual_pause = 2 if isinstance(relay.store, FolderStore) else 300
    last_message = ""
    platform = cache(lambda name: open_platform(name, watching))  # an attached platform remembers its children
    while True:
        try:
            state = relay.read()
            report = tick(relay, [platform(name) for name in state["platforms"]], state)
        except Unavailable as error:
            if not watching:
                raise
            notice(f"regdial: {error}")
        else:
            write_text(args.out.resolve(), status_page(relay.store.name, report, relay.now()))
            if report.state["halted"]:
                raise UserError(report.message)
            if report.message != last_message:
                print(printable(report.message), flush=True)
                last_message = report.message
            if report.over or not watching:
                return
        relay.sleep(min(args.watch, 86_400) or usual_pause)


def _status(relay: Relay, args: argparse.Namespace) -> None:
    status = summary(relay.read(), relay.now())
    if args.json:
        print(json.dumps(status))
        return
    status["hours"] = ", ".join(f"{hours:.2f} on {name}" for name, hours in status["hours"].items()) or None
    for key, value in status.items():
        if value is not None:
            text = f"{value:.3f}" if isinstance(value, float) else printable(str(value))
            print(f"{key.replace('_', ' '):<16}{text}")


def _finish(relay: Relay, args: argparse.Namespace) -> None:
    print(actions.finish(relay))


def _fetch(relay: Relay, args: argparse.Namespace) -> None:
    run = actions.fetch(relay, args.out, args.ending)
    print(f"The run is in {run.folder}. Try: {run.hint}")
    if "08" in run.stages and not run.done("08"):
        print(f"To evaluate and export it: regdial run --out {shlex.quote(str(run.folder))} --only 07 08")


def _pack_sitting(args: argparse.Namespace) -> None:
    if args.notebook:
        raise UserError("a notebook of the series needs no packing; upload it with regdial's wheel, or add --store.")
    out = args.out or Path("outputs/upload")
    args.out = ""  # here --out names the upload's folder, so the run keeps its usual one
    sittings.pack(draft_relay_run(args), out, args.platform)
    print(f"Wrote {out}. On Kaggle, import {sittings.NOTEBOOK} and upload {sittings.SEED} as its input.")


def _pack_for_store(relay: Relay, args: argparse.Namespace) -> None:
    if args.profile or args.data or args.column or args.base or args.set:
        raise UserError("with --store, the run is the store's; give its options to `regdial relay start`.")
    state = relay.read()
    out = args.out or Path("outputs/packed")
    check_reach(relay, args.platform)
    if args.notebook:
        name, text = packing.pack_notebook(relay.store.name, args.notebook)
    else:
        name = packing.SESSION_NOTEBOOK
        text = packing.pack_session(relay.store.name, args.platform)
    notebook = out / name
    check_replaceable(notebook, packing.NOTEBOOK_OPENING, "give --out another folder")
    platform = open_platform(args.platform)
    is_pushable = False
    if isinstance(platform, kaggle.Kaggle) and "kaggle-cpu" in state["platforms"]:  # which made the token's dataset
        check_replaceable(out / kaggle.METADATA_FILE, kaggle.METADATA_OPENING, "give --out another folder")
        platform.write_metadata(notebook, state, notebook.stem.split("_")[0])
        is_pushable = True
    packing.keep_package_current(relay, state)
    write_text(notebook, text)
    print(f"Wrote {notebook} ({len(text):,} bytes). Uploaded by hand, it needs a secret named HF_TOKEN.")
    if is_pushable:
        print(f"Or push it: kaggle kernels push -p {shlex.quote(str(out))}")


def _pack(args: argparse.Namespace) -> None:
    if args.store is None:
        _pack_sitting(args)
    else:
        _pack_for_store(_open(args), args)
